"""The search of a finished job, or of what differs between two, for findings."""

import math
from collections.abc import Sequence

import numpy as np

from uace.contract.discovery import Discovery, Finding
from uace.errors import quote_some
from uace.stats.many_tests import detectable
from uace_service.discovery import edit_tests, tag_tests
from uace_service.discovery.leads import LEAST_EFFECT, Tally
from uace_service.discovery.merging import FALSE_DISCOVERY_RATE, stories
from uace_service.discovery.scope import LEAST_OF_A_CLASS, Scope, Side
from uace_service.discovery.wording import finding
from uace_service.finished import FinishedJob


def search(job: FinishedJob) -> tuple[list[Finding], Discovery]:
    assert job.summary.searched
    scope = Scope(Side(job, {index: index for index in job.summary.classes}))
    tags = tag_tests.testable(scope)
    by_tag, by_edit, (by_place, maps) = (
        tag_tests.reliance(scope, tags),
        edit_tests.edits(scope),
        edit_tests.regions(scope),
    )
    tallies = [by_tag, by_edit, by_place, tag_tests.weak_groups(scope, tags)]
    findings, tests = _findings(tallies, scope), _tests(tallies)
    smallest = _smallest_effect(by_tag if by_tag.errors else by_edit, tests / job.error_share)

    gaps = list(job.summary.searched.gaps)
    if scarce := [job.label_names[index] for index in scope.side.classes if index not in scope.classes]:
        whose = "have" if job.labels is not None else "are predicted for"
        gaps.append(f"Classes that {whose} under {LEAST_OF_A_CLASS} images were left out: {quote_some(scarce, 3)}.")
    for what, edits in (
        ("Regions were", edit_tests.covers(scope)),
        ("The background was", edit_tests.backgrounds(scope)),
    ):
        if few := edit_tests.too_few_sampled(scope, edits):
            names = quote_some([job.label_names[at] for at in few], 3)
            gaps.append(
                f"{what} tried on too few images to find much for {names}. "
                "Send more, with any masks, or name fewer classes in `options.classes`."
            )
    if rare := [tag.name for tag in job.image_tags if tag not in tags and tag_tests.is_common_context(tag, job)]:
        gaps.append(
            f"Too few images differ from the rest of their class in {quote_some(rare)} to tell whether the model "
            "leans on that. Add images that break the pattern."
        )
    if echoes := [name for name in dict.fromkeys(by_tag.echoes) if name not in {lead.name for lead in by_tag.leads}]:
        gaps.append(
            f"Scores follow {quote_some(echoes)} within a class, but less so among images that otherwise look alike, "
            "so that may only mark a kind of subject. An edit can settle it."
        )
    return findings, Discovery(
        summary=_summary(len(findings), scope, (by_tag, by_edit, by_place), smallest),
        false_discovery_rate=FALSE_DISCOVERY_RATE,
        tests=tests,
        terms=job.summary.searched.terms,
        tags=by_tag.names,
        edits=by_edit.names,
        smallest_effect=smallest,
        not_searched=gaps,
        regions=maps,
    )


def search_changes(scope: Scope) -> list[Finding]:
    """Find what the scope's model reacts to more, or less, than its baseline does."""
    tallies = [
        tag_tests.reliance(scope, tag_tests.testable(scope)),
        edit_tests.edits(scope),
        edit_tests.regions(scope)[0],
    ]
    return _findings(tallies, scope)


def _tests(tallies: Sequence[Tally]) -> int:
    return round(sum(tally.tests for tally in tallies))


def _findings(tallies: Sequence[Tally], scope: Scope) -> list[Finding]:
    leads = [lead for tally in tallies for lead in tally.leads]
    # A job that could have stopped elsewhere made its tests as if several times over.
    tests = round(_tests(tallies) / math.prod(side.job.error_share for side in scope.sides))
    found = [finding(story, scope) for story in stories(leads, tests, scope.side.true_classes)]
    return sorted(found, key=lambda entry: (not entry.context, -abs(entry.cost or 0), -abs(entry.effect)))


def _smallest_effect(tally: Tally, tests: float) -> float | None:
    if not tally.errors:
        return None
    sizes = detectable(np.array(tally.errors), np.array(tally.freedoms), FALSE_DISCOVERY_RATE / tests)
    return max(LEAST_EFFECT, float(np.median(sizes)))


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def _summary(findings: int, scope: Scope, tallies: Sequence[Tally], smallest: float | None) -> str:
    assert scope.job.summary.searched
    if smallest is None:
        return "Nothing could be searched, so this says nothing about the model."
    tags, edits, regions = (len(tally.names) for tally in tallies)
    known = len(scope.job.image_tags) * (scope.job.labels is not None)
    searched = [f"the {tags:,} of {known:,} concepts that vary in them"] * bool(known)
    searched += [_some(count, noun) for count, noun in ((edits, "edit"), (regions, "region")) if count]
    listed = " and ".join(filter(None, [", ".join(searched[:-1]), searched[-1]]))
    classes = _some(len(scope.classes), "class")
    return (
        f"{_some(findings, 'finding') if findings else 'Nothing found'} in {len(scope.job.images):,} images, for "
        f"{classes}. The search tried {listed}, at a false discovery rate of {FALSE_DISCOVERY_RATE:.0%}. "
        f"It would usually find an effect of {smallest:.2f} or more."
    )
