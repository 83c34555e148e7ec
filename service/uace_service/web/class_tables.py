"""A class's stored numbers as the report's fields, a column at a time. A model a row is several times as slow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.report import ClassResult, Group, Importance
from uace.stats.columns import Floats, Indices
from uace.stats.ranking import places_by_score
from uace_service.results import ClassColumns, Summary

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Rows:
    """Concepts or groups: their labels, their order in a tie, and which of them were asked for."""

    labels: Sequence[str] | Sequence[list[str]]
    alphabet: Indices
    shown: Indices
    top: int | None

    def ranked(self, stored: dict[str, NDArray[Any]], model: type[BaseModel], label: str) -> Columns:
        """Return the model's fields for the `top` rows with the largest absolute scores, in order of rank."""
        ranks = places_by_score(stored["score"], self.alphabet) + 1
        kept = self.shown[np.lexsort((ranks[self.shown], -np.abs(stored["score"][self.shown])))[: self.top]]
        kept = kept[np.argsort(ranks[kept])]
        fields = _fields({name: column[kept] for name, column in stored.items()})
        fields |= {"rank": ranks[kept].tolist(), label: [self.labels[at] for at in kept.tolist()]}
        return {name: fields[name] for name in model.model_fields}


@dataclass(frozen=True)
class ClassTable:
    outline: ClassResult
    """Without its importances and groups."""
    importances: Columns
    groups: Columns

    @classmethod
    def of(cls, entry: ClassColumns, summary: Summary, concepts: Rows, groups: Rows) -> "ClassTable":
        stored = _by_name(entry.columns) | {"mean": entry.mean}
        stored |= {} if entry.variance is None else {"variance": entry.variance}
        importances = concepts.ranked(stored, Importance, "concept")
        outline = ClassResult(
            index=entry.class_index,
            name=summary.classes[entry.class_index],
            r2=entry.r2,
            explained=entry.explained,
            predicted=summary.predicted.get(entry.class_index),
            total=len(concepts.shown),
            truncated=len(importances["rank"]) < len(concepts.shown),
            hyperparameters=entry.hyperparameters,
            importances=[],
            interactions=summary.interactions.get(entry.method, {}).get(entry.class_index, []),
        )
        of_groups = {} if entry.groups is None else groups.ranked(_by_name(entry.groups), Group, "concepts")
        return cls(outline, importances, of_groups)

    def plain(self) -> dict[str, Any]:
        """Return the whole `ClassResult` as dicts and lists."""
        return dict(self.outline) | {"importances": records(self.importances), "groups": records(self.groups)}


def records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _by_name(table: NDArray[np.void]) -> dict[str, NDArray[Any]]:
    return {name: table[name] for name in table.dtype.names or ()}


def _where(known: NDArray[np.bool_], values: Sequence[Any]) -> list[Any]:
    return [value if is_known else None for value, is_known in zip(values, known.tolist(), strict=True)]


def _intervals(centres: Floats, margins: Floats, bound: float = np.inf) -> list[Any]:
    ends = np.maximum(centres - margins, -bound).tolist(), np.minimum(centres + margins, bound).tolist()
    return _where(np.isfinite(centres + margins), list(zip(*ends, strict=True)))


def _fields(stored: dict[str, NDArray[Any]]) -> Columns:
    """Turn stored columns into the fields of importances and groups. What a method lacks is null, as NaN is."""
    count = len(stored["score"])

    def numbers(name: str) -> Floats:
        return stored[name].astype(float) if name in stored else np.full(count, np.nan)

    plain = ("mean", "variance", "score", "effect", "reliance", "p_value", "e_value")
    times, e_values = numbers("rejection_time"), numbers("e_value")
    was_tested = np.isfinite(e_values) & (e_values != 0) if "e_value" in stored else np.full(count, True)
    return {name: _where(np.isfinite(numbers(name)), numbers(name).tolist()) for name in plain} | {
        "credible_interval": _intervals(numbers("mean"), numbers("margin")),
        "effect_interval": _intervals(numbers("effect"), numbers("effect_margin"), 1),
        "reliance_interval": _intervals(numbers("reliance"), numbers("reliance_margin")),
        "significant": _where(was_tested & ("significant" in stored), (numbers("significant") == 1).tolist()),
        "selected": (numbers("selected") == 1).tolist(),
        "rejection_time": _where(np.isfinite(times), np.where(np.isfinite(times), times, 0).astype(int).tolist()),
    }
