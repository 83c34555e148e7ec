"""What the pipeline hands to the store."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.report import Concept, MethodResult, Notice, Provenance


class Summary(BaseModel):
    """The part of a report that does not grow with classes × concepts."""

    classes: dict[int, str]
    """The reported classes' names, by index."""
    methods: dict[str, MethodResult]
    """Without their `classes`."""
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
    """A structured array: `score`, `selected` and, where the method has it, `significant`."""


@dataclass(frozen=True)
class Results:
    summary: Summary
    concepts: list[Concept]
    classes: list[ClassColumns]
