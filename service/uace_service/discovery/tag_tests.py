"""The tests on tags: whether a class's score follows one within class, and whether its accuracy does."""

from functools import partial

import numpy as np

from uace.stats.columns import Flags, Floats, Indices
from uace.stats.many_tests import p_values
from uace.stats.shares import share_change
from uace.stats.within_class import Reliance, contrasts, group_sizes, less_class_means
from uace_service.discovery.leads import EVIDENCE_IMAGES, LEAST_EFFECT, LEAST_FOR_A_SHORTCUT, Lead, Tally
from uace_service.discovery.scope import LEAST_OF_A_CLASS, Scope, Side
from uace_service.finished import FinishedJob
from uace_service.results import ImageTag

LEAST_CONTRASTS = 10
LEAST_GAP = 0.15
GOES_WITH_A_CLASS = 0.4
# Among look-alikes an effect must keep this share of its size, at this level, unless its error grows too much.
KEPT_SHARE, KEPT_LEVEL, MOST_WIDENING = 0.75, 0.005, 2.5
_NO_ROWS = np.empty(0, np.intp)


def _scores(side: Side, tags: list[ImageTag]) -> Floats:
    return side.job.tag_scores([tag.name for tag in tags])


def testable(scope: Scope) -> list[ImageTag]:
    """Return the tags that are measured or seen, and that vary within a class, alike in every job of the scope."""

    def of(side: Side) -> list[ImageTag]:
        seen = [tag for tag in side.job.image_tags if tag.is_seen or tag.sides]
        sizes = (group_sizes(_scores(side, [tag])[:, 0] > 0, side.true_classes)[1] for tag in seen)
        return [tag for tag, size in zip(seen, sizes, strict=True) if contrasts(size) >= LEAST_CONTRASTS]

    tags = of(scope.side)
    theirs = of(scope.baseline.side) if scope.baseline else tags
    return [tag for tag in tags if (tag.name, tag.definition) in {(other.name, other.definition) for other in theirs}]


def is_common_context(tag: ImageTag, job: FinishedJob) -> bool:
    if not (tag.is_seen and tag.context):
        return False
    present = job.tag_scores([tag.name]) > 0
    return bool(min(present.sum(), (~present).sum()) >= LEAST_CONTRASTS)


def _evidence(scores: Floats, among: Flags) -> tuple[Indices, Indices]:
    """Return the clearest images with the tag and without. Those of one class differ in little else."""
    order = np.lexsort((-np.abs(scores), ~among))
    return order[scores[order] > 0][:EVIDENCE_IMAGES], order[scores[order] <= 0][:EVIDENCE_IMAGES]


def _cost(tag: ImageTag, index: int, effect: float, side: Side) -> float:
    """Return the accuracy where the tag points to the true class, less that where it points away, within class."""
    helped = ((_scores(side, [tag])[:, 0] > 0) == (effect > 0)) == side.own(index)
    centred = less_class_means(helped[:, None].astype(float), side.true_classes)[:, 0]
    return float(centred @ side.is_right(side.job.predictions, index) / (centred @ centred))


def _is_a_shortcut(tag: ImageTag, scores: Floats, own: Flags, effect: float) -> bool:
    """Return whether the tag is context that goes with the class, in the direction in which the model uses it."""
    together = np.corrcoef(scores > 0, own)[0, 1] if not own.all() else 0
    return tag.context and bool(np.sign(effect) * together > GOES_WITH_A_CLASS)


def _fit(tags: list[ImageTag], classes: list[int], side: Side) -> Reliance:
    return Reliance.of((_scores(side, tags) > 0).astype(float), side.targets(classes), side.true_classes)


def _is_an_echo(tag: ImageTag, index: int, effect: float, variance: float, least: float, scope: Scope) -> bool:
    """Return whether the effect fades among look-alikes, as it does if the tag only marks a kind of subject."""
    if scope.baseline or (groups := scope.job.look_alikes(tag)) is None:
        return False
    among = Reliance.of((_scores(scope.side, [tag]) > 0).astype(float), scope.side.targets([index]), groups).slopes()
    if not (among.variance.item() <= MOST_WIDENING**2 * variance and np.isfinite(among.freedom.item())):
        return False
    kept = np.sign(effect) * among.value.item()
    return not (kept > max(least, KEPT_SHARE * abs(effect)) and p_values(among).item() < KEPT_LEVEL)


def reliance(scope: Scope, tags: list[ImageTag]) -> Tally:
    tally = Tally(names=[tag.name for tag in tags])
    for some_tags in (tags[columns] for columns in scope.tiles(len(tags))):
        for classes in (scope.classes[rows] for rows in scope.tiles(len(scope.classes))):
            found = scope.measure(partial(_fit, some_tags, classes))
            slopes, margin, p = found.slopes, found.slopes.margin(0.05), p_values(found.slopes)
            tally.count(slopes, mirrored=scope.mirrors)
            for row, column in np.argwhere((np.abs(slopes.value) > LEAST_FOR_A_SHORTCUT) & (p < 0.05)).tolist():
                tag, index, cell = some_tags[column], classes[row], (row, column)
                scores, effect = _scores(scope.side, [tag])[:, 0], float(slopes.value[cell])
                is_a_shortcut = _is_a_shortcut(tag, scores, scope.side.own(index), effect)
                if abs(effect) <= (least := LEAST_FOR_A_SHORTCUT if is_a_shortcut else LEAST_EFFECT):
                    continue
                if _is_an_echo(tag, index, effect, slopes.variance[cell], least, scope):
                    tally.echoes += [tag.name] * bool(p[cell] < KEPT_LEVEL)
                    continue
                interval, cost = (effect - margin[cell], effect + margin[cell]), partial(_cost, tag, index)
                numbers = effect, interval, p[cell], scope.cost(cost, effect, found.now[cell]), found.now[cell]
                shown = _evidence(scores, scope.side.own(index))
                tally.leads.append(Lead("reliance", tag, index, *numbers, *shown, present=scores > 0))
    return tally


def weak_groups(scope: Scope, tags: list[ImageTag]) -> Tally:
    """Test each class's accuracy with each tag against that without, by Fisher's exact test."""
    tally, side = Tally(), scope.side
    for tag in tags:
        scores = _scores(scope.side, [tag])[:, 0]
        for index in scope.classes:
            own, right = side.own(index), side.is_right(scope.job.predictions, index)
            having, lacking = right[own & (scores > 0)], right[own & (scores <= 0)]
            if min(len(having), len(lacking)) < LEAST_OF_A_CLASS:
                continue
            tally.tests += 1
            if abs(gap := having.mean() - lacking.mean()) < LEAST_GAP:
                continue
            p_value = _fisher(having, lacking)
            interval = share_change(having, lacking, _NO_ROWS, _NO_ROWS, 0.05)
            # The weaker side shows its mistakes.
            shown = _evidence(scores, own & (right == ((scores > 0) == (gap > 0))))
            numbers = gap, interval, p_value, abs(gap) * own.mean(), gap
            mistakes = frozenset(np.flatnonzero(own & ~right & ((scores > 0) == (gap < 0))).tolist())
            tally.leads.append(Lead("weak_group", tag, index, *numbers, *shown, scores > 0, mistakes))
    return tally


def _fisher(one: Flags, other: Flags) -> float:
    from scipy.stats import fisher_exact  # This import would be a third of every process's start.

    return fisher_exact([[hits.sum(), (~hits).sum()] for hits in (one, other)]).pvalue
