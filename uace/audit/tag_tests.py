"""An audit's tests on tags, which mark images as having a concept or a pixel property.

Among the images of one true class, does a logit, or the model's accuracy, differ with the tag?
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.audit.leads import EVIDENCE_IMAGES, LEAST_EFFECT, LEAST_FOR_A_SHORTCUT, Lead, SearchLog
from uace.audit.scope import LEAST_OF_A_CLASS, JobView, Scope
from uace.results.estimates import WithinClass, estimate
from uace.results.finished import FinishedJob, read_blocks
from uace.results.presence import by_column, marks_by_audit, present_by_score
from uace.results.records import ImageTag
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.many_tests import p_values
from uace.stats.shares import Share
from uace.stats.within_class import contrasts, less_class_means

# A tag is tested if this many independent images differ in it from most of their class.
LEAST_TO_TEST = 10
# The smallest difference in accuracy that makes a weak group.
LEAST_GAP = 0.15
# The smallest correlation between a tag and a class that makes the tag a possible shortcut.
GOES_WITH_A_CLASS = 0.4
# Among look-alikes, an effect must keep this share of its size and be significant at this level.
KEPT_SHARE = 0.75
KEPT_LEVEL = 0.005
# That check is skipped if the standard error among look-alikes is over this many times larger.
MOST_WIDENING = 2.5
_NO_ROWS = np.empty(0, np.intp)


def _present(job: FinishedJob, tag: ImageTag) -> tuple[Flags, Flags]:
    """Return which images have the tag, and for which images that is known. The others are left out of its tests."""
    marks = marks_by_audit(job, [tag])[:, 0]
    return marks == 1, ~np.isnan(marks)


def _contrasts(view: JobView, tag: ImageTag) -> int:
    present, known = _present(view.job, tag)
    return contrasts(present[known], view.true_classes[known], view.job.clusters[known])


def testable(scope: Scope) -> list[ImageTag]:
    """Return the tags to test: pixel properties, and concepts whose scores fall into two groups.

    A tag must also vary within a class. With a baseline, that must hold in both jobs, and both must define it alike.
    """

    def of(view: JobView) -> list[ImageTag]:
        seen = [tag for tag in view.job.image_tags if tag.is_seen or tag.sides]
        return [tag for tag in seen if _contrasts(view, tag) >= LEAST_TO_TEST]

    tags = of(scope.view)
    theirs = of(scope.baseline.view) if scope.baseline else tags
    shared = {(tag.name.casefold(), tag.definition) for tag in theirs}
    return [tag for tag in tags if (tag.name.casefold(), tag.definition) in shared]


def is_common_context(tag: ImageTag, job: FinishedJob) -> bool:
    if not (tag.is_seen and tag.context):
        return False
    present, known = _present(job, tag)
    return bool(min(job.clusters.count_among(present), job.clusters.count_among(known & ~present)) >= LEAST_TO_TEST)


def _evidence(scores: Floats, *, preferred: Flags) -> tuple[Indices, Indices]:
    """Return the rows of the clearest examples with the tag, and of those without, `preferred` images first."""
    order = np.lexsort((-np.abs(scores), ~preferred))
    order = order[~np.isnan(scores[order])]
    present = present_by_score(scores[order])
    return order[present][:EVIDENCE_IMAGES], order[~present][:EVIDENCE_IMAGES]


@dataclass(frozen=True, kw_only=True)
class _Candidate:
    """A tag's effect on one class's logit that has p < 0.05, before any correction for the number of tests."""

    tag: ImageTag
    index: int
    effect: float
    variance: float
    margin: float
    p_value: float
    now: float


def reliance(scope: Scope, tags: list[ImageTag]) -> SearchLog:
    """Test whether each class's logit depends on each tag, among images of the same true class."""
    log = SearchLog(names=[tag.name for tag in tags])
    batches = [group[some] for group in by_column(tags).values() for some in read_blocks(len(group), scope.job)]
    for batch in batches:
        for rows in read_blocks(len(scope.classes), scope.job):
            for candidate in _test_slopes(scope, batch, scope.classes[rows], log):
                _follow_up(candidate, scope, log)
    return log


def _test_slopes(scope: Scope, tags: list[ImageTag], classes: list[int], log: SearchLog) -> list[_Candidate]:
    found = scope.measure(classes, lambda view: WithinClass(marks_by_audit(view.job, tags)))
    slopes = found.tested
    log.count(slopes, mirrored=scope.mirrors)
    margin = slopes.margin(0.05)
    p = p_values(slopes)
    return [
        _Candidate(
            tag=tags[column],
            index=classes[row],
            effect=float(slopes.value[row, column]),
            variance=slopes.variance[row, column],
            margin=margin[row, column],
            p_value=p[row, column],
            now=found.now[row, column],
        )
        for row, column in np.argwhere((np.abs(slopes.value) > LEAST_FOR_A_SHORTCUT) & (p < 0.05)).tolist()
    ]


def _follow_up(found: _Candidate, scope: Scope, log: SearchLog) -> None:
    """Add the candidate to `log.leads`, unless its effect is too small or shrinks among similar-looking images."""
    scores = scope.job.tag_scores([found.tag.name])[:, 0]
    present, known = _present(scope.job, found.tag)
    own = scope.view.own(found.index)
    least = LEAST_FOR_A_SHORTCUT if _is_a_shortcut(found, present[known], own[known]) else LEAST_EFFECT
    if abs(found.effect) <= least:
        return
    if _fades_among_look_alikes(found, present, least, scope):
        if found.p_value < KEPT_LEVEL:
            log.faded.append(found.tag.name)
        return
    # Images of one class differ in little but the tag, so they are the best examples.
    rows, other_rows = _evidence(scores, preferred=own)
    lead = Lead(
        kind="reliance",
        source=found.tag,
        class_index=found.index,
        effect=found.effect,
        interval=(found.effect - found.margin, found.effect + found.margin),
        p_value=found.p_value,
        cost=scope.cost(partial(_cost, tag=found.tag, index=found.index), effect=found.effect, now=found.now),
        now=found.now,
        rows=rows,
        other_rows=other_rows,
        present=present,
        known=known,
    )
    log.leads.append(lead)


def _is_a_shortcut(found: _Candidate, present: Flags, own: Flags) -> bool:
    """Return whether the tag is context, not subject, and correlates with the class in the direction of its effect."""
    correlation = np.corrcoef(present, own)[0, 1] if own.any() and not own.all() else 0
    return found.tag.context and bool(np.sign(found.effect) * correlation > GOES_WITH_A_CLASS)


def _fades_among_look_alikes(found: _Candidate, present: Flags, least: float, scope: Scope) -> bool:
    """Return whether the effect shrinks among similar images, as it does if the tag only marks a kind of subject."""
    if scope.baseline or (groups := scope.job.look_alikes(found.tag)) is None:
        return False
    among = estimate(WithinClass(present[:, None], groups=groups), scope.view.targets([found.index]))
    if not (among.variance.item() <= MOST_WIDENING**2 * found.variance and np.isfinite(among.freedom.item())):
        return False
    kept = np.sign(found.effect) * among.value.item()
    return not (kept > max(least, KEPT_SHARE * abs(found.effect)) and p_values(among).item() < KEPT_LEVEL)


def _cost(view: JobView, effect: float, tag: ImageTag, index: int) -> float:
    """Return how much higher accuracy is, within a class, where the tag suggests the true class than where not."""
    present, known = _present(view.job, tag)
    helped = (present == (effect > 0)) == view.own(index)
    centred = less_class_means(helped[known, None].astype(float), view.true_classes[known])[:, 0]
    return float(centred @ view.is_right(view.job.predictions, index)[known] / (centred @ centred))


def weak_groups(scope: Scope, tags: list[ImageTag]) -> SearchLog:
    """Test whether each class's accuracy differs between images with and without each tag (Fisher's exact test)."""
    log = SearchLog()
    for tag in tags:
        scores = scope.job.tag_scores([tag.name])[:, 0]
        for index in scope.classes:
            _test_accuracy(scope.view, tag, scores, index, log)
    log.leads = [lead for lead in log.leads if not _is_a_mirror(lead, log.leads)]
    return log


def _is_a_mirror(lead: Lead, leads: list[Lead]) -> bool:
    """Return whether the lead's weak group, such as "without `sex=M`", is another lead's "with `sex=F`"."""
    if not (isinstance(lead.source, ImageTag) and lead.source.column and lead.effect > 0):
        return False
    return any(
        isinstance(other.source, ImageTag)
        and (other.source.column, other.class_index, other.effect)
        == (lead.source.column, lead.class_index, -lead.effect)
        for other in leads
    )


def _test_accuracy(view: JobView, tag: ImageTag, scores: Floats, index: int, log: SearchLog) -> None:
    present = present_by_score(scores)
    known = ~np.isnan(scores)
    own = view.own(index) & known
    right = view.is_right(view.job.predictions, index)
    having = Share.among(own & present, right, view.job.clusters)
    lacking = Share.among(own & ~present, right, view.job.clusters)
    if min(having.clusters.count, lacking.clusters.count) < LEAST_OF_A_CLASS:
        return
    log.tests += 1
    gap = having.value - lacking.value
    if abs(gap) < LEAST_GAP:
        return
    is_in_weak_group = present == (gap < 0)
    # The best examples are mistakes in the weak group, and right answers outside it.
    rows, other_rows = _evidence(scores, preferred=own & (right != is_in_weak_group))
    lead = Lead(
        kind="weak_group",
        source=tag,
        class_index=index,
        effect=gap,
        interval=having.minus(lacking, _NO_ROWS, _NO_ROWS, error_rate=0.05),
        p_value=_fisher(having, lacking),
        cost=abs(gap) * view.own(index).mean(),
        now=gap,
        rows=rows,
        other_rows=other_rows,
        present=present,
        known=known,
        mistakes=frozenset(np.flatnonzero(own & ~right & is_in_weak_group).tolist()),
    )
    log.leads.append(lead)


def _fisher(one: Share, other: Share) -> float:
    from scipy.stats import fisher_exact  # At the top, this import would be a third of every process's start-up time.

    table = [np.divide([share.hits, share.images - share.hits], share.design_effect) for share in (one, other)]
    return fisher_exact(np.rint(table).astype(int)).pvalue
