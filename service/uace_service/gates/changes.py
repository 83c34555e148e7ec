"""Two jobs side by side: which classes, concepts and images they share, and how their effects differ."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from uace.contract.decisions import MeasuredOn
from uace.errors import UaceError, quote_some
from uace.stats.columns import Floats, blocks
from uace.stats.effect import Sample, effect_changes
from uace_service.finished import FinishedJob

ERROR_RATE = 0.05
# A paired interval can be as narrow as the networks' rounding. A smaller change than this is none.
LEAST_CHANGE = 1e-3
_NUMBERS_A_READ = 5_000_000
_T = TypeVar("_T", bound=Hashable)


def choose_target(asked: str | None, *jobs: FinishedJob) -> str:
    one_logit = any(job.has_one_logit for job in jobs)
    if one_logit and asked == "centred_logit":
        raise UaceError("invalid_parameter", "A one-logit model's centred logit is zero. Use `logit`.", "target")
    return asked or ("logit" if one_logit else "centred_logit")


def _match(these: Iterable[tuple[int, _T]], those: Iterable[tuple[int, _T]]) -> dict[int, int]:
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


class Pair:
    """Two jobs and what they share. `classes`, `concepts` and `images` map this job's indices to the other's."""

    def __init__(self, this: FinishedJob, other: FinishedJob) -> None:
        self.this, self.other = this, other
        named = ([(at, name.casefold()) for at, name in job.summary.classes.items()] for job in (this, other))
        self.classes = _match(*named)
        self.concepts = _match(*(enumerate(map(str.casefold, job.concepts)) for job in (this, other)))
        if not self.classes:
            names = " and ".join(quote_some(list(job.summary.classes.values()), 3) for job in (this, other))
            detail = f"The jobs share no class name: they have {names}. Give both the same `model.class_names`."
            raise UaceError("not_comparable", detail)
        self.annotated = {at for at in this.annotated if self.concepts.get(at) in other.annotated}
        if this.source != other.source:  # An effect on annotations is not one on similarities.
            self.concepts = {at: theirs for at, theirs in self.concepts.items() if at in self.annotated}
        if not self.concepts:
            detail = "The jobs share no concept that both measure alike. Run both with one list and `concept_source`."
            raise UaceError("not_comparable", detail)
        # To pair images that merely share a name does no harm: their terms then do not covary.
        if this.pixels and other.pixels:
            self.images = _match(enumerate(this.pixels), enumerate(other.pixels))
        else:
            self.images = _match(enumerate(this.images), enumerate(other.images))

    def measured_on(self, concept: int) -> MeasuredOn:
        return "annotations" if concept in self.annotated else "similarities"

    def changes(self, classes: Sequence[int], concepts: Sequence[int], target: str, error_rate: float) -> Changes:
        """Compute both jobs' effects and the margin of each change.

        It works a tile at a time, so that the API never holds a large job's arrays.
        """
        this, other = self.this, self.other
        ours, theirs = np.array(list(self.images.items()), np.intp).reshape(-1, 2).T
        their_annotated = {self.concepts[at] for at in self.annotated}
        step = min(500, max(1, _NUMBERS_A_READ // max(len(this.images), len(other.images))))
        found = np.empty((3, len(classes), len(concepts)))
        for rows in blocks(len(classes), step):
            targets = this.targets(classes[rows], target)
            their_targets = other.targets([self.classes[at] for at in classes[rows]], target)
            for columns in blocks(len(concepts), step):
                their_values = other.values([self.concepts[at] for at in concepts[columns]], their_annotated)
                first, second, change = effect_changes(
                    Sample(this.values(concepts[columns], self.annotated), targets, ours),
                    Sample(their_values, their_targets, theirs),
                )
                found[:, rows, columns] = first.value, second.value, np.maximum(change.margin(error_rate), LEAST_CHANGE)
        return Changes(*found)
