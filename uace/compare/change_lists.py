"""A comparison's lists of changes, as dicts that are built in batches, since there can be millions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from uace.compare.changes import Changes, Pair
from uace.contract.rules import TOLERANCE
from uace.stats.columns import blocks

ENTRIES_A_PIECE = 10_000


class _ChangeList(ABC):
    def __init__(self, pair: Pair, names: list[str], found: Changes) -> None:
        self._pair = pair
        self._classes = list(pair.classes)
        self._names = names
        self._found = found
        change = np.abs(found.change)
        self.sizes = np.where(change > found.margin, change, 0)
        """The size of each significant change, (classes, names), and zero for the others."""

    @abstractmethod
    def _own_fields(self, column: int, now: float, before: float) -> dict[str, Any]: ...

    def largest(self, top: int | None, row: int | None = None) -> Iterator[list[dict[str, Any]]]:
        """Yield the `top` largest changes, of all classes or of the one in this row."""
        sizes = self.sizes.ravel() if row is None else self.sizes[row]
        changed = np.flatnonzero(sizes)
        cells = changed[np.argsort(-sizes[changed], kind="stable")[:top]] + (row or 0) * len(self._names)
        for some in blocks(len(cells), ENTRIES_A_PIECE):
            at = np.divmod(cells[some], len(self._names))
            columns = (*at, self._found.effect[at], self._found.other_effect[at], self._found.margin[at])
            yield [self._entry(*values) for values in zip(*(column.tolist() for column in columns), strict=True)]

    def _entry(self, row: int, column: int, now: float, before: float, margin: float) -> dict[str, Any]:
        index = self._classes[row]
        change = now - before
        return {
            "class_index": index,
            "class_name": self._pair.this.summary.classes[index],
            "concept": self._names[column],
            **self._own_fields(column, now, before),
            "change": change,
            "change_interval": (change - margin, change + margin),
            "small": abs(change) < TOLERANCE,
        }


class EffectChanges(_ChangeList):
    """The changes in concepts' correlations with the logits between two jobs, listed as `Change`s."""

    def __init__(self, pair: Pair, target: str) -> None:
        classes = list(pair.classes)
        concepts = list(pair.concepts)
        found = pair.concept_changes(classes, concepts, target, pair.error_rate / max(1, len(classes) * len(concepts)))
        super().__init__(pair, [pair.this.concepts[at] for at in concepts], found)
        self._measured_on = [pair.measured_on(at) for at in concepts]

    def _own_fields(self, column: int, now: float, before: float) -> dict[str, Any]:
        direction = "rose" if now > before else "fell"
        return {"direction": direction, "effect": now, "other_effect": before, "measured_on": self._measured_on[column]}


class RelianceChanges(_ChangeList):
    """Changes of the users' edits' effects and of the slopes within class, as `RelianceChange`s."""

    def __init__(self, pair: Pair, target: str) -> None:
        classes = list(pair.classes)
        concepts = list(pair.concepts) if pair.are_labelled else []
        edits = [at for at in pair.edits if not pair.this.summary.edits[at].standard]
        names = [pair.this.summary.edits[at].name for at in edits] + [pair.this.concepts[at] for at in concepts]
        error_rate = pair.error_rate / max(1, len(classes) * len(names))
        within = pair.concept_changes(classes, concepts, target, error_rate, within_class=True)
        super().__init__(pair, names, pair.edit_changes(classes, edits, target, error_rate).beside(within))
        self._edits = len(edits)

    def _own_fields(self, column: int, now: float, before: float) -> dict[str, Any]:
        return {"basis": "edit" if column < self._edits else "within_class", "reliance": now, "other_reliance": before}
