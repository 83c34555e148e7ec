"""Searching a finished job, or the difference between two jobs, for findings."""

import math
from collections.abc import Sequence

import numpy as np

from uace.audit import edit_tests, part_tests, tag_tests
from uace.audit.leads import LEAST_EFFECT, SearchLog
from uace.audit.merging import FALSE_DISCOVERY_RATE, merge_leads
from uace.audit.scope import LEAST_OF_A_CLASS, JobView, Scope
from uace.audit.wording import finding
from uace.contract.discovery import Discovery, Finding
from uace.errors import quote_some
from uace.results.finished import FinishedJob
from uace.results.records import ImageTag
from uace.stats.many_tests import detectable


def search(job: FinishedJob, leaks: Sequence[Finding] = ()) -> tuple[list[Finding], Discovery]:
    """Search the job's results. `leaks` are findings about its probe set, which need more than the job stores."""
    assert job.summary.searched
    scope = Scope(JobView(job, {index: index for index in job.summary.classes}))
    tags = tag_tests.testable(scope)
    by_tag = tag_tests.reliance(scope, tags)
    by_edit = edit_tests.edits(scope)
    by_part = part_tests.swaps(scope), part_tests.subject_hidden(scope)
    edits = [name for log in (*by_part, by_edit) for name in log.names]
    by_place, maps = part_tests.regions(scope)
    logs = [by_tag, by_edit, *by_part, by_place, tag_tests.weak_groups(scope, tags)]
    findings = sorted([*_findings(logs, scope), *leaks], key=_rank)
    tests = _tests(logs)
    by_words = by_tag.errors and job.summary.searched.suits_the_images
    smallest = _smallest_effect(by_tag if by_words else by_edit, tests / job.error_share)
    return findings, Discovery(
        summary=_summary(len(findings), scope, len(by_tag.names), len(edits), len(by_place.names), smallest),
        false_discovery_rate=FALSE_DISCOVERY_RATE,
        tests=tests,
        terms=job.summary.searched.terms,
        tags=by_tag.names,
        edits=edits,
        smallest_effect=smallest,
        not_searched=_gaps(scope, tags, by_tag, has_swaps=bool(by_part[0].names)),
        regions=maps,
    )


def _gaps(scope: Scope, tags: list[ImageTag], by_tag: SearchLog, *, has_swaps: bool) -> list[str]:
    """Return sentences about what the search could not cover."""
    job = scope.job
    assert job.summary.searched
    gaps = list(job.summary.searched.gaps)
    if scarce := [job.label_names[index] for index in scope.view.classes if index not in scope.classes]:
        whose = "have" if job.labels is not None else "are predicted for"
        gaps.append(
            f"Classes that {whose} fewer than {LEAST_OF_A_CLASS} images were left out: {quote_some(scarce, 3)}."
        )
    if job.summary.searched.edits and not has_swaps:
        gaps.append(
            "No swaps (such as of backgrounds) could be made, because they need several images from each of at least "
            "two classes. So the audit did not look for shortcuts that appear in every image of a class."
        )
    if few := edit_tests.too_few_sampled(scope):
        gaps.append(
            "The swaps, masks or covered regions were tested on too few images of "
            f"{quote_some([job.label_names[at] for at in few], 3)}. Send more images, with their masks if you use "
            "any, or list fewer classes in `options.classes`."
        )
    if rare := [tag.name for tag in job.image_tags if tag not in tags and tag_tests.is_common_context(tag, job)]:
        gaps.append(
            f"The audit cannot tell whether the model relies on {quote_some(rare)}, because nearly all images of a "
            "class are alike in that respect. Add images that break the pattern."
        )
    if faded := [name for name in dict.fromkeys(by_tag.faded) if name not in {lead.name for lead in by_tag.leads}]:
        gaps.append(
            f"The model's scores are correlated with {quote_some(faded)} within a class, but less so among images "
            "that otherwise look alike. So the model may be reacting to the kind of subject instead. Test it with an "
            "edit."
        )
    return gaps


def search_changes(scope: Scope) -> list[Finding]:
    """Find the tags and edits that the job's model reacts to more, or less, than the baseline's model does."""
    logs = [
        tag_tests.reliance(scope, tag_tests.testable(scope)),
        edit_tests.edits(scope),
        part_tests.swaps(scope),
        part_tests.regions(scope)[0],
    ]
    return _findings(logs, scope)


def _tests(logs: Sequence[SearchLog]) -> int:
    return round(sum(log.tests for log in logs))


def _findings(logs: Sequence[SearchLog], scope: Scope) -> list[Finding]:
    leads = [lead for log in logs for lead in log.leads]
    # A sequential job may use only a share of the error rate, which is the same as having made more tests.
    tests = round(_tests(logs) / math.prod(view.job.error_share for view in scope.views))
    found = [finding(merged, scope) for merged in merge_leads(leads, tests, scope.view.true_classes)]
    return sorted(found, key=_rank)


def _rank(found: Finding) -> tuple[bool, bool, float, float]:
    """Put context first, then a leak, then what may be the subject's own. Within those, the costliest come first."""
    return not found.context, found.kind != "leak", -abs(found.cost or 0), -abs(found.effect)


def _smallest_effect(log: SearchLog, tests: float) -> float | None:
    if not log.errors:
        return None
    sizes = detectable(np.array(log.errors), np.array(log.freedoms), FALSE_DISCOVERY_RATE / tests)
    return max(LEAST_EFFECT, float(np.median(sizes)))


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def _summary(findings: int, scope: Scope, tags: int, edits: int, regions: int, smallest: float | None) -> str:
    searched = scope.job.summary.searched
    assert searched
    if smallest is None and not (tags or edits):
        return "Nothing could be searched, so this says nothing about the model."
    tried = []
    if scope.job.labels is not None:
        tried.append(f"{tags:,} of its {len(searched.tags):,} concepts (those that vary in these images)")
    tried += [_some(count, noun) for count, noun in ((edits, "edit"), (regions, "region")) if count]
    listed = " and ".join(filter(None, [", ".join(tried[:-1]), tried[-1]]))
    found = _some(findings, "finding") if findings else "Nothing found"
    sentences = [
        f"{found} in {len(scope.job.images):,} images, for {_some(len(scope.classes), 'class')}.",
        f"The audit tested {listed}, at a false discovery rate of {FALSE_DISCOVERY_RATE:.0%}.",
    ]
    if not searched.suits_the_images:
        sentences.append(
            "The built-in concepts do not suit these images, so the audit may find a shortcut without being able to "
            "name it."
        )
    elif smallest is not None:
        sentences.append(f"These tests would usually detect an effect of {smallest:.2f} or more.")
    return " ".join(sentences)
