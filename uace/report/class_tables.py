"""Turning one class's stored arrays into the fields of the report, for both JSON and CSV.

This works on whole columns. With a Pydantic model for each row, exporting a large job takes about twice as long.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.report import ClassResult, Group, Importance
from uace.report.headline import headline
from uace.results.records import ClassColumns, Summary
from uace.stats.columns import Floats, Indices
from uace.stats.ranking import places_by_score

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Rows:
    """The rows of a class's table: its concepts, or its groups of concepts."""

    labels: Sequence[str] | Sequence[list[str]]
    alphabet: Indices
    """Each row's place in alphabetical order, which breaks ties."""
    shown: Indices
    """The rows that the request selected."""
    top: int | None

    def rank(self, scores: Floats) -> tuple[Indices, Indices]:
        """Return every row's rank from 1, and the `top` selected rows by absolute score, in order of rank."""
        ranks = places_by_score(scores, self.alphabet) + 1
        kept = self.shown[np.lexsort((ranks[self.shown], -np.abs(scores[self.shown])))[: self.top]]
        return ranks, kept[np.argsort(ranks[kept])]

    @cached_property
    def positions(self) -> dict[object, int]:
        """Each concept's position, by its name."""
        return {label: at for at, label in enumerate(self.labels)}

    def columns(
        self, stored: dict[str, NDArray[Any]], model: type[BaseModel], label: str, only: Indices | None = None
    ) -> Columns:
        """Return the fields of the Pydantic `model` for the rows `only`, or else for those that `rank` keeps.

        The field `label` names a row.
        """
        ranks, kept = self.rank(stored["score"])
        kept = kept if only is None else only
        fields = _fields({name: column[kept] for name, column in stored.items()})
        fields |= {"rank": ranks[kept].tolist(), label: [self.labels[at] for at in kept.tolist()]}
        return {name: fields[name] for name in model.model_fields}


@dataclass(frozen=True)
class ClassTable:
    outline: ClassResult
    """The class's result, without its importances and groups."""
    importances: Columns
    groups: Columns

    @classmethod
    def of(cls, entry: ClassColumns, summary: Summary, concepts: Rows, groups: Rows) -> "ClassTable":
        stored = _with_drivers(entry, concepts)
        importances = concepts.columns(stored, Importance, "concept")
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
            drivers=entry.drivers,
            headline=_headline(entry, summary, concepts, stored),
            opposite=summary.opposite_of(entry.class_index),
            decoys=summary.decoys.get(entry.class_index),
            interactions=summary.interactions.get(entry.method, {}).get(entry.class_index, []),
        )
        of_groups = {} if entry.groups is None else groups.columns(_by_name(entry.groups), Group, "concepts")
        return cls(outline, importances, of_groups)

    def as_dict(self) -> dict[str, Any]:
        """Return the whole `ClassResult` as dicts and lists."""
        return dict(self.outline) | {"importances": _records(self.importances), "groups": _records(self.groups)}


def class_headline(entry: ClassColumns, summary: Summary, concepts: Rows) -> list[Importance]:
    """Return the class's `headline`, of all of the job's concepts, whatever the request selected."""
    return _headline(entry, summary, concepts, _with_drivers(entry, concepts))


def _headline(
    entry: ClassColumns, summary: Summary, concepts: Rows, stored: dict[str, NDArray[Any]]
) -> list[Importance]:
    if not entry.explained:
        return []
    leads = [concepts.positions[driver.concepts[0]] for driver in entry.drivers or []]
    both_signs = summary.logits == 1 or summary.opposite_of(entry.class_index) is not None
    columns = concepts.columns(stored, Importance, "concept", only=headline(stored, leads, both_signs=both_signs))
    return list(map(Importance.model_validate, _records(columns)))


def _with_drivers(entry: ClassColumns, concepts: Rows) -> dict[str, NDArray[Any]]:
    """Return the class's stored columns by name, and its drivers as more columns."""
    stored = _by_name(entry.columns) | {"mean": entry.mean}
    if entry.variance is not None:
        stored["variance"] = entry.variance
    number, probability, weight = np.full((3, len(entry.mean)), np.nan)
    for place, driver in enumerate(entry.drivers or [], 1):
        members = [concepts.positions[name] for name in driver.concepts]
        number[members] = place
        probability[members] = driver.probabilities
        weight[members] = driver.weight
    return stored | {"driver": number, "driver_probability": probability, "driver_weight": weight}


def _records(columns: Columns) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _by_name(table: NDArray[np.void]) -> dict[str, NDArray[Any]]:
    return {name: table[name] for name in table.dtype.names or ()}


def _where(known: NDArray[np.bool_], values: Sequence[Any]) -> list[Any]:
    return [value if is_known else None for value, is_known in zip(values, known.tolist(), strict=True)]


def _intervals(centres: Floats, margins: Floats, bound: float = np.inf) -> list[Any]:
    ends = np.maximum(centres - margins, -bound).tolist(), np.minimum(centres + margins, bound).tolist()
    return _where(np.isfinite(centres + margins), list(zip(*ends, strict=True)))


def _fields(stored: dict[str, NDArray[Any]]) -> Columns:
    """Turn stored columns into the fields of importances and groups. A missing column and NaN both become null."""
    count = len(stored["score"])

    def numbers(name: str) -> Floats:
        return stored[name].astype(float) if name in stored else np.full(count, np.nan)

    def whole_numbers(name: str) -> list[Any]:
        return _where(np.isfinite(numbers(name)), np.nan_to_num(numbers(name)).astype(int).tolist())

    plain = ("mean", "variance", "score", "effect", "reliance", "p_value", "e_value", "driver_probability")
    e_values = numbers("e_value")
    was_tested = np.isfinite(e_values) & (e_values != 0) if "e_value" in stored else np.full(count, True)
    return {name: _where(np.isfinite(numbers(name)), numbers(name).tolist()) for name in plain} | {
        "credible_interval": _intervals(numbers("mean"), numbers("margin")),
        "effect_interval": _intervals(numbers("effect"), numbers("effect_margin"), 1),
        "reliance_interval": _intervals(numbers("reliance"), numbers("reliance_margin")),
        "significant": _where(was_tested & ("significant" in stored), (numbers("significant") == 1).tolist()),
        "selected": (numbers("selected") == 1).tolist(),
        "beats_decoys": _where(np.isfinite(numbers("beats_decoys")), (numbers("beats_decoys") == 1).tolist()),
        "rejection_time": whole_numbers("rejection_time"),
        "driver": whole_numbers("driver"),
    }
