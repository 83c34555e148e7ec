"""What the pipeline hands to the store."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.report import Agreement, Concept, MethodResult, Notice, Provenance


class Summary(BaseModel):
    """The part of a report that does not grow with classes × concepts."""

    classes: dict[int, str]
    """The reported classes' names, by index."""
    methods: dict[str, MethodResult]
    """Without their `classes`."""
    groups: list[list[int]]
    """Each group's concepts, as positions in the list."""
    agreement: list[Agreement]
    warnings: list[Notice]
    provenance: Provenance


@dataclass(frozen=True)
class ClassColumns:
    """One method's result for one class. Each array has one entry a concept, in list order."""

    method: str
    class_index: int
    r2: float | None
    explained: bool
    hyperparameters: dict[str, float | None]
    mean: NDArray[np.float64]
    variance: NDArray[np.float64] | None
    columns: NDArray[np.void]
    """A structured array: `score`, `selected` and whatever else the method has. NaN is null."""
    groups: NDArray[np.void] | None
    """The same with `mean` and `variance`, and one entry a group."""


@dataclass(frozen=True)
class Results:
    summary: Summary
    concepts: list[Concept]
    classes: list[ClassColumns]


def or_none(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def alphabetical_places(names: Sequence[str]) -> NDArray[np.intp]:
    """Each name's place in the order that breaks ties in rank."""
    return np.argsort(sorted(range(len(names)), key=lambda position: names[position].casefold()))


def places_by_score(score: NDArray[np.float64], alphabet: NDArray[np.intp]) -> NDArray[np.intp]:
    """Ranks from 0 along the last axis: the highest score first, and ties by `alphabet`."""
    return np.argsort(np.lexsort((np.broadcast_to(alphabet, score.shape), -score)))
