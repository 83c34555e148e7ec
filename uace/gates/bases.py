"""The two ways to measure reliance: by an edit, or by comparing a class's images with and without a concept.

Each says what to estimate, and in which ways a small estimate could still hide a real reliance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.contract.rules import Rule
from uace.gates.judges import LEAST_IMAGES, named_images
from uace.results.estimates import EditChanges, Targets, WithinClass, estimate
from uace.results.finished import FinishedJob
from uace.results.presence import find_tag
from uace.results.records import ImageTag
from uace.results.stored_edits import StoredEdit
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.own_class import own_change, own_difference
from uace.stats.within_class import LEAST_CONTRASTS, contrasts

LEAST_OWN_CONTRASTS = 5
_LEAST_FOR_A_RATE = 10
# These edits take information away. A model that needs it then confuses the classes, which move opposite ways.
_REMOVING = ("erase", "cover", "grey", "blur")


@dataclass(frozen=True, kw_only=True)
class Caveats:
    """Signs, for each of L classes, that a small effect over all images hides a real reliance."""

    own: Floats
    """The effect on the class's own images."""
    own_margin: Floats
    sizes: Floats
    """An edit's effect computed from absolute changes, which cannot cancel. It is zero for a tag."""
    blind_spots: list[str | None]
    """Why nothing can be said of the class, or None."""
    is_sample: bool

    def minus(self, other: "Caveats") -> "Caveats":
        """Return the caveats for the difference between this job's effect and another job's."""
        return Caveats(
            own=self.own - other.own,
            own_margin=np.hypot(self.own_margin, other.own_margin),
            sizes=np.abs(self.sizes - other.sizes),
            blind_spots=[one or two for one, two in zip(self.blind_spots, other.blind_spots, strict=True)],
            is_sample=self.is_sample or other.is_sample,
        )

    def objection(self, at: int, tolerance: float) -> str | None:
        """Return why the estimate for the class at this position must not count as small, or None."""
        if abs(self.own[at]) - self.own_margin[at] > tolerance:
            return f"on the images of this class alone it is {self.own[at]:.2f}"
        if self.is_sample and (reach := abs(self.own[at]) + self.own_margin[at]) > tolerance:
            return (
                "the job stopped early, and on the images of this class alone the value could be as high as "
                f"{reach:.2f}"
            )
        if self.sizes[at] > tolerance:
            return (
                f"individual images change by {self.sizes[at]:.2f} on average, in opposite directions that cancel "
                "out. Use an edit that moves all images in the same direction"
            )
        return self.blind_spots[at]


def _on_own_images(
    job: FinishedJob, own: Flags, effect: Callable[[Flags], tuple[Floats, Floats]]
) -> tuple[Floats, Floats]:
    """Return the effect on each class's own images, and its margin. For a one-logit model, use the worse class."""
    if not job.has_one_logit:
        return effect(own)
    # A job that stopped early is judged by the far end of the interval, and any other by the near end.
    end = 1 if job.is_sample else -1
    return max(
        (effect(own), effect(~own)), key=lambda found: np.nan_to_num(abs(found[0][0]) + end * found[1][0], nan=-np.inf)
    )


class EditBasis:
    def __init__(self, edit: StoredEdit, rule: Rule) -> None:
        self._edit = edit
        self._tolerance = rule.tolerance
        self._true_classes = edit.predictions[:, 0] if edit.job.labels is None else edit.job.labels
        self.obstacle = too_few_edited(edit)
        self.is_by_class = edit.is_by_class or (rule.expect == "relied_on" and _removes_from_every_class(edit))
        """Whether the effect is the loss of separation between a class and the rest, and not the mean change."""

    def read(self, targets: Targets) -> tuple[EditChanges, Caveats]:
        edit = self._edit
        subject = targets.of_edit(edit, by_class=self.is_by_class)
        if subject.sides is not None:
            return subject, self._by_class(np.where(np.isnan(subject.changes), 0, subject.sides))
        changes = subject.changes
        own = targets.own_images(self._true_classes)
        sizes = estimate(EditChanges(np.abs(changes)), targets).value[:, 0]
        # About half of the images may have had such a background already, and then hardly move.
        is_diluted = edit.outline.kind == "background" and not edit.edit.against
        blind_spots: list[str | None] = [None] * len(sizes)
        if edit.takes_away:
            blind_spots = self._too_few_of_the_class(own, edited=~np.isnan(changes))
        elif is_diluted:
            blind_spots = [self._dilution(size) for size in sizes]
            sizes = 0 * sizes

        def effect(rows: Flags) -> tuple[Floats, Floats]:
            value, margin = own_change(changes, targets.values, rows, edit.job.clusters)
            # What the edit removes may occur only in the class's own images, so their effect counts with no margin.
            if edit.takes_away and not edit.job.is_sample:
                return value, np.zeros_like(margin)
            return value, margin

        value, margin = _on_own_images(edit.job, own, effect)
        caveats = Caveats(
            own=value, own_margin=margin, sizes=sizes, blind_spots=blind_spots, is_sample=edit.job.is_sample
        )
        return subject, caveats

    def _by_class(self, sides: Indices) -> Caveats:
        """Nothing cancels in a contrast of classes, so the only caveat is a side with too few images."""
        job = self._edit.job
        own, others = (job.clusters.count_among(sides == side) for side in (-1, 1))
        blind_spots = [
            too_few or (f"only {count} images of other classes were edited" if count < LEAST_OWN_CONTRASTS else None)
            for too_few, count in zip(_too_few(own), others.tolist(), strict=True)
        ]
        nothing = np.zeros(len(own))
        return Caveats(own=nothing, own_margin=nothing, sizes=nothing, blind_spots=blind_spots, is_sample=False)

    def _dilution(self, size: float) -> str | None:
        if 2 * size > self._tolerance:
            return (
                f"individual images change by {size:.2f} on average, and images that already had such a background "
                "may hide a larger effect. Set the edit's `against` to a folder of the other kind of background"
            )
        return None

    def _too_few_of_the_class(self, own: Flags, edited: Flags) -> list[str | None]:
        job = self._edit.job
        counts = job.clusters.count_among(own & edited)
        if job.has_one_logit:
            counts = np.minimum(counts, job.clusters.count_among(~own & edited))
        return _too_few(counts)


def _too_few(counts: Indices) -> list[str | None]:
    return [
        f"only {count} images of this class were edited. List the class in `options.classes`"
        if count < LEAST_OWN_CONTRASTS
        else None
        for count in counts.tolist()
    ]


def _removes_from_every_class(edit: StoredEdit) -> bool:
    """Return whether the edit takes something from all classes alike, and not an object that only some have."""
    job = edit.job
    if job.labels is None or edit.outline.kind not in _REMOVING:
        return False
    edited = edit.predictions[:, 0] >= 0
    classes = (job.has(job.labels, index) for index in ((0, 1) if job.has_one_logit else job.summary.classes))
    rates = [
        (edited[own].mean(), edited[~own].mean())
        for own in classes
        if min(own.sum(), (~own).sum()) >= _LEAST_FOR_A_RATE
    ]
    return bool(rates) and all(2 * of_rest >= of_own for of_own, of_rest in rates)


def too_few_edited(edit: StoredEdit) -> str | None:
    if (count := edit.independent_images) < LEAST_IMAGES:
        return f"the edit changed only {count} independent images, and at least {LEAST_IMAGES} are needed"
    return None


class TagBasis:
    def __init__(self, job: FinishedJob, rule: Rule, concept: ImageTag | int) -> None:
        assert job.labels is not None
        self._job = job
        self._tolerance = rule.tolerance
        self.labels = job.labels
        self.tag = find_tag(job, concept, named_images(job, rule))
        self.obstacle = self.tag.obstacle or self._too_few_contrasts()
        self.shrinkage = 0.5 / (float(self.tag.present[self.tag.known].std()) or 0.5) / self.tag.agreement
        """How many times smaller a slope is because the concept is rare, and because the tag has mistakes."""

    def _too_few_contrasts(self) -> str | None:
        known = self.tag.known
        count = contrasts(self.tag.present[known], self.labels[known], self._job.clusters[known])
        if not count:
            return "in each class, either all images have the concept or none do"
        if count < LEAST_CONTRASTS:
            return (
                f"only {count} images are exceptions in their class (with the concept where most lack it, or the "
                f"reverse), and at least {LEAST_CONTRASTS} are needed"
            )
        return None

    def read(self, targets: Targets) -> tuple[WithinClass, Caveats]:
        present = self.tag.present
        clusters = self._job.clusters
        known = self.tag.known[:, None]
        own = targets.own_images(self.labels)
        having = clusters.count_among(own & present[:, None])
        lacking = clusters.count_among(own & known & ~present[:, None])
        blind_spots = [
            f"only {lack} of the {have + lack:,} images of this class lack the concept, which is too few to tell "
            f"whether the model needs it. Add at least {LEAST_OWN_CONTRASTS - lack} more without it"
            if lack < min(have, LEAST_OWN_CONTRASTS)
            else None
            for have, lack in zip(having.tolist(), lacking.tolist(), strict=True)
        ]
        effect = partial(own_difference, present, targets.values, clusters=clusters)
        value, margin = _on_own_images(self._job, own, lambda rows: effect(rows & known))
        caveats = Caveats(
            own=value,
            own_margin=margin,
            sizes=np.zeros_like(value),
            blind_spots=blind_spots,
            is_sample=self._job.is_sample,
        )
        return WithinClass(self.tag.marks[:, None]), caveats

    def too_rare(self, reach: float, shrinkage: float) -> str | None:
        """Return why a check must not pass if its effect is small only because the concept is rare or mistagged.

        `reach` is the interval's end furthest from zero. `shrinkage` is how many times smaller those causes make it.
        """
        if reach <= self._tolerance < reach * shrinkage:
            mistakes = " and the encoder made no mistakes" if self.tag.agreement < 1 else ""
            return (
                f"the value could be as high as {reach * shrinkage:.2f} if half of the images had the concept{mistakes}"
            )
        return None
