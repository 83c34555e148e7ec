"""Two jobs side by side: which classes, concepts and images they share, and how their effects differ."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from uace.contract.decisions import MeasuredOn
from uace.errors import UaceError, quote_some
from uace.names import tidy
from uace.stats.columns import Floats, Indices, blocks
from uace.stats.effect import Sample, effect_changes
from uace.stats.paired import EditEffect
from uace.stats.within_class import Reliance
from uace_service.finished import FinishedJob
from uace_service.stored_edits import StoredEdit

ERROR_RATE = 0.05
# A paired interval can be as narrow as the networks' rounding. A smaller change than this is none.
LEAST_CHANGE = 1e-3
_NUMBERS_A_READ = 5_000_000
_T = TypeVar("_T", bound=Hashable)


def choose_target(asked: str | None, *jobs: FinishedJob) -> str:
    one_logit = any(job.has_one_logit for job in jobs)
    if one_logit and asked == "centred_logit":
        raise UaceError("invalid_parameter", "A one-logit model's centred logit is zero. Use `logit`.", "target")
    multi_label = any(job.is_multi_label for job in jobs)
    if multi_label and asked == "centred_logit":
        raise UaceError("invalid_parameter", "A multi-label model's logits cannot be centred. Use `logit`.", "target")
    return asked or ("logit" if one_logit or multi_label else "centred_logit")


def match(these: Iterable[tuple[int, _T]], those: Iterable[tuple[int, _T]]) -> dict[int, int]:
    """Map each place in `these` to the place in `those` that has the same key.

    Repeated keys, such as ImageNet's two cranes, pair off in order.
    """

    def numbered(entries: Iterable[tuple[int, _T]]) -> dict[tuple[_T, int], int]:
        seen: Counter[_T] = Counter()
        places = {}
        for place, key in entries:
            places[key, seen[key]] = place
            seen[key] += 1
        return places

    others = numbered(those)
    return {place: others[key] for key, place in numbered(these).items() if key in others}


@dataclass(frozen=True)
class Changes:
    """Two jobs' effects and the margin of their difference, each (classes, concepts), with NaN where undefined."""

    effect: Floats
    other_effect: Floats
    margin: Floats

    def beside(self, more: "Changes") -> "Changes":
        return Changes(*(np.hstack(both) for both in zip(vars(self).values(), vars(more).values(), strict=True)))


class Pair:
    """Two jobs and what they share. `classes`, `concepts` and `images` map this job's indices to the other's."""

    def __init__(self, this: FinishedJob, other: FinishedJob) -> None:
        self.this, self.other = this, other
        self.error_rate = ERROR_RATE * this.error_share * other.error_share
        named = ([(at, name.casefold()) for at, name in job.summary.classes.items()] for job in (this, other))
        self.classes = match(*named)
        self.concepts = match(*(enumerate(map(str.casefold, job.concepts)) for job in (this, other)))
        if not self.classes:
            names = " and ".join(quote_some(list(job.summary.classes.values()), 3) for job in (this, other))
            detail = f"The jobs share no class name: they have {names}. Give both the same `model.class_names`."
            raise UaceError("not_comparable", detail)
        self.annotated = {at for at in this.annotated if self.concepts.get(at) in other.annotated}
        if this.source != other.source:  # An effect on annotations is not one on similarities.
            self.concepts = {at: theirs for at, theirs in self.concepts.items() if at in self.annotated}
        self.edits = self._shared_edits()
        self.are_labelled = this.labels is not None and other.labels is not None
        if not (self.concepts or this.summary.edits or self.are_labelled):
            detail = "The jobs share no concept that both measure alike. Run both with one list and `concept_source`."
            raise UaceError("not_comparable", detail)
        # To pair images that merely share a name does no harm: their terms then do not covary.
        if this.pixels and other.pixels:
            self.images = match(enumerate(this.pixels), enumerate(other.pixels))
        else:
            self.images = match(enumerate(this.images), enumerate(other.images))

    def check_shared(self, classes: Sequence[int], concepts: Sequence[int]) -> None:
        """Raise unless the other job, a rule's baseline, has these classes and concepts of this one."""
        lacking = [self.this.summary.classes[at] for at in classes if at not in self.classes]
        lacking += [self.this.concepts[at] for at in concepts if at not in self.concepts]
        if lacking:
            detail = f"The baseline has no {quote_some(lacking)}. Run it with the same classes and concepts."
            raise UaceError("not_comparable", detail, "rules")

    def _shared_edits(self) -> dict[int, int]:
        """Match the edits that have the same name, options and materials."""
        described = (
            [
                (at, (tidy(edit.name).casefold(), repr(StoredEdit(job, at).definition)))
                for at, edit in enumerate(job.summary.edits)
            ]
            for job in (self.this, self.other)
        )
        return match(*described)

    @cached_property
    def shared_rows(self) -> tuple[Indices, Indices]:
        ours, theirs = np.array(list(self.images.items()), np.intp).reshape(-1, 2).T
        return ours, theirs

    def measured_on(self, concept: int) -> MeasuredOn:
        return "annotations" if concept in self.annotated else "similarities"

    def target_tiles(self, classes: Sequence[int], target: str) -> Iterator[tuple[slice, list[int], Floats, Floats]]:
        """Yield a few classes at a time: their places in `classes`, the other job's indices, and both jobs' targets."""
        for rows in blocks(len(classes), self._step):
            theirs = [self.classes[at] for at in classes[rows]]
            yield rows, theirs, self.this.targets(classes[rows], target), self.other.targets(theirs, target)

    @property
    def _step(self) -> int:
        return min(500, max(1, _NUMBERS_A_READ // max(len(self.this.images), len(self.other.images))))

    def values(self, concepts: Sequence[int]) -> tuple[Floats, Floats]:
        """Read both jobs' values of these concepts, each (N, concepts), from annotations where both have them."""
        theirs, their_annotated = [self.concepts[at] for at in concepts], {self.concepts[at] for at in self.annotated}
        return self.this.values(concepts, self.annotated), self.other.values(theirs, their_annotated)

    def edit_changes(self, classes: Sequence[int], edits: Sequence[int], target: str, error_rate: float) -> Changes:
        """Compute the effects of these edits in both jobs, and the margin of each change."""
        found = np.empty((3, len(classes), len(edits)))
        for rows, theirs, targets, their_targets in self.target_tiles(classes if edits else [], target):
            for column, edit in enumerate(edits):
                first = EditEffect.of(StoredEdit(self.this, edit).changes(classes[rows], target), targets)
                second = EditEffect.of(StoredEdit(self.other, self.edits[edit]).changes(theirs, target), their_targets)
                margin = first.minus(second, *self.shared_rows).margin(error_rate)[:, 0]
                found[:, rows, column] = first.value, second.value, np.maximum(margin, LEAST_CHANGE)
        return Changes(*found)

    def changes(
        self,
        classes: Sequence[int],
        concepts: Sequence[int],
        target: str,
        error_rate: float,
        *,
        within_class: bool = False,
    ) -> Changes:
        """Compute both jobs' effects, or with labels their reliance `within_class`, and the margin of each change.

        It works a tile at a time, so that the API never holds a large job's arrays.
        """
        (ours, theirs), found = self.shared_rows, np.empty((3, len(classes), len(concepts)))
        labels, their_labels = self.this.labels, self.other.labels
        for rows, _, targets, their_targets in self.target_tiles(classes if concepts else [], target):
            for columns in blocks(len(concepts), self._step):
                values, their_values = self.values(concepts[columns])
                if within_class:
                    assert labels is not None
                    assert their_labels is not None
                    are_noisy = np.array([at not in self.annotated for at in concepts[columns]])
                    one = Reliance.of(values, targets, labels, are_noisy)
                    two = Reliance.of(their_values, their_targets, their_labels, are_noisy)
                    first, second, change = one.value, two.value, one.minus(two, ours, theirs)
                else:
                    *both, change = effect_changes(
                        Sample(values, targets, ours), Sample(their_values, their_targets, theirs)
                    )
                    first, second = (slopes.value for slopes in both)
                found[:, rows, columns] = first, second, np.maximum(change.margin(error_rate), LEAST_CHANGE)
        return Changes(*found)
