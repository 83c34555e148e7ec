"""The two bases on which a job's reliance is judged, and the ways in which a small number on each can mislead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from uace.contract.rules import Rule
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.own_class import own_change, own_difference
from uace.stats.paired import EditEffect
from uace.stats.within_class import Reliance
from uace_service.finished import FinishedJob
from uace_service.gates.judges import LEAST_IMAGES
from uace_service.gates.tags import find_tag, too_few_contrasts
from uace_service.results import ImageTag
from uace_service.stored_edits import StoredEdit

LEAST_OWN_CONTRASTS = 5


@dataclass(frozen=True)
class Signs:
    """What a mean or a slope over all images can hide, for each of L classes."""

    own: Floats
    """The effect on the class's own images."""
    own_margin: Floats
    sizes: Floats
    """How far an edit moves single images on average, whichever way. It is zero within class."""
    blind_spots: list[str | None]
    """Why nothing can be said of the class, or None."""
    is_sample: bool

    def less(self, other: "Signs") -> "Signs":
        """Return the signs of a change from another job's."""
        spots = [one or two for one, two in zip(self.blind_spots, other.blind_spots, strict=True)]
        margin = np.hypot(self.own_margin, other.own_margin)
        return Signs(
            self.own - other.own, margin, np.abs(self.sizes - other.sizes), spots, self.is_sample or other.is_sample
        )

    def objection(self, at: int, tolerance: float) -> str | None:
        """Return why the number of the class at this place must not count as small, or None."""
        if abs(self.own[at]) - self.own_margin[at] > tolerance:
            return f"on the class's own images it is {self.own[at]:.2f}"
        if self.is_sample and (reach := abs(self.own[at]) + self.own_margin[at]) > tolerance:
            return f"on the class's own images, of which the job read only some, it could reach {reach:.2f}"
        if self.sizes[at] > tolerance:
            return (
                f"for single images it is {self.sizes[at]:.2f} on average, in ways that cancel. Use an edit that "
                "moves all images one way"
            )
        return self.blind_spots[at]


def _own(job: FinishedJob, true_classes: Indices, classes: Sequence[int]) -> Flags:
    return np.column_stack([job.has(true_classes, index) for index in ([1] if job.has_one_logit else classes)])


def _on_own_images(
    job: FinishedJob, own: Flags, effect: Callable[[Flags], tuple[Floats, Floats]]
) -> tuple[Floats, Floats]:
    """Return the effect on each class's own images, and its margin. Of one logit's two classes, take the worse."""
    sides = [effect(own), *([effect(~own)] if job.has_one_logit else [])]
    doubt = 1 if job.is_sample else -1
    return max(sides, key=lambda side: np.nan_to_num(abs(side[0][0]) + doubt * side[1][0], nan=-np.inf))


class OnEdit:
    stretch = 1.0

    def __init__(self, edit: StoredEdit, rule: Rule) -> None:
        self._edit, self._tolerance = edit, rule.tolerance
        self.obstacle = too_few_edited(edit)
        self._true_classes = edit.predictions[:, 0] if edit.job.labels is None else edit.job.labels

    def fit(self, classes: Sequence[int], targets: Floats, target: str) -> tuple[EditEffect, Signs]:
        changes, edit = self._edit.changes(classes, target), self._edit
        sizes = EditEffect.of(np.abs(changes), targets).value
        # About half of the images may have had such a scene already, and then hardly move.
        is_diluted = edit.outline.kind == "background" and not edit.definition["against"]
        spots = [
            f"single images move by {size:.2f} on average, and those that had such a scene already would hide more. "
            "Give the edit `against`, a folder of the other kind of scene"
            if is_diluted and 2 * size > self._tolerance
            else None
            for size in sizes
        ]
        own, is_sample = _own(edit.job, self._true_classes, classes), edit.job.is_sample

        def effect(rows: Flags) -> tuple[Floats, Floats]:
            # What it takes away may be in the class's own images alone, so those get no benefit of the doubt.
            value, margin = own_change(changes, targets, rows)
            return value, np.zeros(len(classes)) if edit.takes_away and not is_sample else margin

        on_own, edited = _on_own_images(edit.job, own, effect), ~np.isnan(changes)
        if not edit.takes_away:
            return EditEffect.of(changes, targets), Signs(*on_own, sizes * (not is_diluted), spots, is_sample)
        counts = np.min([(rows & edited).sum(axis=0) for rows in (own, ~own)[: 1 + edit.job.has_one_logit]], axis=0)
        spots = [
            f"its sample has only {count} of the class's own images. Name the class in `options.classes`"
            if count < LEAST_OWN_CONTRASTS
            else None
            for count in counts.tolist()
        ]
        return EditEffect.of(changes, targets), Signs(*on_own, sizes, spots, is_sample)


def too_few_edited(edit: StoredEdit) -> str | None:
    count = edit.outline.images
    return f"the edit changed {count} images, and a pass needs {LEAST_IMAGES}" if count < LEAST_IMAGES else None


class OnTag:
    def __init__(self, job: FinishedJob, rule: Rule, concept: ImageTag | int) -> None:
        assert job.labels is not None
        self._job, self.labels, self.tag = job, job.labels, find_tag(job, rule, concept, job.labels)
        self.obstacle = self.tag.doubt or too_few_contrasts(self.tag.present, self.labels)
        self.stretch = 0.5 / (float(self.tag.present.std()) or 0.5) / self.tag.agreement
        """By how much the concept's rarity and the tag's mistakes shrink a slope."""

    def fit(self, classes: Sequence[int], targets: Floats, target: str) -> tuple[Reliance, Signs]:
        present, own = self.tag.present, _own(self._job, self.labels, classes)
        spots = [
            f"only {lack} of the class's own {have + lack:,} images lack the concept, so its need of it cannot show. "
            f"Add {LEAST_OWN_CONTRASTS - lack} or more that lack it"
            if lack < min(have, LEAST_OWN_CONTRASTS)
            else None
            for have, lack in zip(own[present].sum(axis=0).tolist(), own[~present].sum(axis=0).tolist(), strict=True)
        ]
        on_own = _on_own_images(self._job, own, partial(own_difference, present, targets))
        signs = Signs(*on_own, np.zeros(len(classes)), spots, self._job.is_sample)
        return Reliance.of(present[:, None].astype(float), targets, self.labels), signs

    def too_rare(self, reach: float) -> str:
        mistakes = " and no mistakes of the encoder" if self.tag.agreement < 1 else ""
        return f"with the concept in half of the images{mistakes}, it could reach {reach:.2f}"
