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
from uace.results.estimates import (
    Correlation,
    PairedEstimate,
    Subject,
    Targets,
    WithinClass,
    estimate_change,
)
from uace.results.finished import FinishedJob
from uace.results.stored_edits import StoredEdit
from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, Indices, blocks

ERROR_RATE = 0.05
# A paired interval can be narrower than the networks' rounding errors. A change below this is treated as none.
LEAST_CHANGE = 1e-3
# Concept values are read again for each block of classes, so these blocks are larger than `read_blocks` makes them.
_NUMBERS_A_TILE = 5_000_000
_T = TypeVar("_T", bound=Hashable)


def choose_target(asked: str | None, *jobs: FinishedJob) -> str:
    """Return the target that was asked for, or by default the centred logit if every job has one."""
    one_logit = any(job.has_one_logit for job in jobs)
    if one_logit and asked == "centred_logit":
        raise UaceError("invalid_parameter", "A one-logit model's centred logit is zero. Use `logit`.", "target")
    multi_label = any(job.is_multi_label for job in jobs)
    if multi_label and asked == "centred_logit":
        raise UaceError("invalid_parameter", "A multi-label model's logits cannot be centred. Use `logit`.", "target")
    return asked or ("logit" if one_logit or multi_label else "centred_logit")


def match(these: Iterable[tuple[int, _T]], those: Iterable[tuple[int, _T]]) -> dict[int, int]:
    """Map each place in `these` to the place in `those` that has the same key.

    Repeated keys, such as ImageNet's two classes named "crane", are paired in order.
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


def _unlike_values(this: FinishedJob, other: FinishedJob) -> str | None:
    """Name what differs in how two jobs got their concept values, or return None if they got them alike."""
    if this.source != other.source:
        return "concept sources"
    if this.source == "annotation":
        return None
    ours = this.summary.provenance
    theirs = other.summary.provenance
    if (ours.encoder and ours.encoder.weights_sha256) != (theirs.encoder and theirs.encoder.weights_sha256):
        return "encoders"
    if ours.encoder and set(np.ravel(ours.options["prompt"])) != set(np.ravel(theirs.options["prompt"])):
        return "prompts"
    if ours.inputs.get("examples") != theirs.inputs.get("examples"):
        return "examples"
    return None


@dataclass(frozen=True)
class Changes:
    """Two jobs' effects and the margin of their difference, each (classes, concepts or edits). NaN is undefined."""

    effect: Floats
    other_effect: Floats
    margin: Floats

    @classmethod
    def empty(cls, classes: int, columns: int) -> "Changes":
        return cls(*np.empty((3, classes, columns)))

    @property
    def change(self) -> Floats:
        return self.effect - self.other_effect

    def fill(self, rows: slice, columns: slice, found: PairedEstimate, error_rate: float) -> None:
        self.effect[rows, columns] = found.now.value
        self.other_effect[rows, columns] = found.before.value
        self.margin[rows, columns] = np.maximum(found.change.margin(error_rate), LEAST_CHANGE)

    def beside(self, more: "Changes") -> "Changes":
        """Return a table with the columns (concepts or edits) of this one, followed by those of `more`."""
        return Changes(
            effect=np.hstack([self.effect, more.effect]),
            other_effect=np.hstack([self.other_effect, more.other_effect]),
            margin=np.hstack([self.margin, more.margin]),
        )


class Pair:
    """Two jobs and what they share. `classes`, `concepts` and `images` map this job's indices to the other's.

    In `this` and `other`, two images are in one cluster if either job says so.
    """

    def __init__(self, this: FinishedJob, other: FinishedJob) -> None:
        self.this = this
        self.other = other
        self.error_rate = ERROR_RATE * this.error_share * other.error_share
        named = ([(at, name.casefold()) for at, name in job.summary.classes.items()] for job in (this, other))
        self.classes = match(*named)
        self.concepts = match(*(enumerate(map(str.casefold, job.concepts)) for job in (this, other)))
        if not self.classes:
            names = " and ".join(quote_some(list(job.summary.classes.values()), 3) for job in (this, other))
            detail = f"The jobs share no class name: they have {names}. Give both the same `model.class_names`."
            raise UaceError("not_comparable", detail)
        self.annotated = {at for at in this.annotated if self.concepts.get(at) in other.annotated}
        self.unlike_values = _unlike_values(this, other)
        self.not_compared: str | None = None
        if self.unlike_values and self.concepts.keys() - self.annotated:
            self.not_compared = (
                f"The jobs have different {self.unlike_values}, so a change in a concept's numbers would not be the "
                "model's. Only concepts that both have annotations for can be compared. Run both jobs alike."
            )
            self.concepts = {at: theirs for at, theirs in self.concepts.items() if at in self.annotated}
        self.edits = self._shared_edits()
        self.are_labelled = this.labels is not None and other.labels is not None
        if not (self.concepts or this.summary.edits or self.are_labelled):
            detail = self.not_compared or "The jobs share no concept. Run both with the same list."
            raise UaceError("not_comparable", detail)
        # Without pixel digests, images are paired by name. A wrong pair can widen an interval, but not narrow it.
        if this.pixels and other.pixels:
            self.images = match(enumerate(this.pixels), enumerate(other.pixels))
        else:
            self.images = match(enumerate(this.images), enumerate(other.images))
        numbers, other_numbers = this.clusters.beside(other.clusters, *self.shared_rows)
        self.this = this.with_clusters(Clusters(numbers))
        self.other = other.with_clusters(Clusters(other_numbers))

    def check_shared(self, classes: Sequence[int], concepts: Sequence[int]) -> None:
        """Raise unless the other job, a rule's baseline, has these classes and concepts of this one."""
        lacking = [self.this.summary.classes[at] for at in classes if at not in self.classes]
        lacking += [self.this.concepts[at] for at in concepts if at not in self.concepts]
        if lacking:
            why = self.not_compared or "Run it with the same classes and concepts."
            detail = f"The baseline has nothing to compare with {quote_some(lacking)}. {why}"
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
        """The rows of the shared images in this job, and their rows in the other."""
        ours, theirs = np.array(list(self.images.items()), np.intp).reshape(-1, 2).T
        return ours, theirs

    @property
    def _precisions_differ(self) -> bool:
        ours, theirs = (job.summary.provenance.encoder for job in (self.this, self.other))
        return bool(ours and theirs and ours.precision != theirs.precision)

    def measured_on(self, concept: int) -> MeasuredOn:
        return "annotations" if concept in self.annotated else "similarities"

    def target_blocks(self, classes: Sequence[int], target: str) -> Iterator[tuple[slice, tuple[Targets, Targets]]]:
        """Yield a few classes at a time: their places in `classes`, and both jobs' targets."""
        for rows in blocks(len(classes), self._tile_size):
            theirs = [self.classes[at] for at in classes[rows]]
            yield rows, (Targets(self.this, classes[rows], target), Targets(self.other, theirs, target))

    @property
    def _tile_size(self) -> int:
        return min(500, max(1, _NUMBERS_A_TILE // max(len(self.this.images), len(self.other.images))))

    def stored_edits(self, edit: int) -> tuple[StoredEdit, StoredEdit]:
        """Return this job's edit at the index `edit`, and the matching edit of the other job."""
        return StoredEdit(self.this, edit), StoredEdit(self.other, self.edits[edit])

    def edit_changes(self, classes: Sequence[int], edits: Sequence[int], target: str, error_rate: float) -> Changes:
        """Compute the effects of these edits in both jobs, and the margin of each change."""
        found = Changes.empty(len(classes), len(edits))
        for rows, targets in self.target_blocks(classes, target):
            for column, edit in enumerate(edits):
                subjects = [of.of_edit(its) for of, its in zip(targets, self.stored_edits(edit), strict=True)]
                change = estimate_change(subjects, targets, self.shared_rows)
                found.fill(rows, slice(column, column + 1), change, error_rate)
        return found

    def concept_changes(
        self,
        classes: Sequence[int],
        concepts: Sequence[int],
        target: str,
        error_rate: float,
        *,
        within_class: bool = False,
    ) -> Changes:
        """Compute both jobs' effects, or with labels their reliance `within_class`, and the margin of each change.

        It works on a block of classes and concepts at a time, so that the API never holds a large job's arrays.
        """
        found = Changes.empty(len(classes), len(concepts))
        for rows, targets in self.target_blocks(classes, target):
            for columns in blocks(len(concepts), self._tile_size):
                subjects = self._concept_subjects(concepts[columns], within_class=within_class)
                found.fill(rows, columns, estimate_change(subjects, targets, self.shared_rows), error_rate)
        return found

    def _concept_subjects(self, concepts: Sequence[int], *, within_class: bool) -> list[Subject]:
        """Read both jobs' values of these concepts, from annotations where both have them."""
        ours = self.this.values(concepts, self.annotated)
        theirs = self.other.values([self.concepts[at] for at in concepts], {self.concepts[at] for at in self.annotated})
        if self._precisions_differ:
            # A paired interval is narrow enough to show the encoder's rounding, so a shared image gets one value.
            rows, their_rows = self.shared_rows
            similar = np.flatnonzero([at not in self.annotated for at in concepts])
            theirs[np.ix_(their_rows, similar)] = ours[np.ix_(rows, similar)]
        if not within_class:
            return [Correlation(ours), Correlation(theirs)]
        are_noisy = np.array([at not in self.annotated for at in concepts])
        return [WithinClass(ours, are_noisy=are_noisy), WithinClass(theirs, are_noisy=are_noisy)]
