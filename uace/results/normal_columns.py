"""A normal posterior's score, margin and significance follow from its mean and variance, so they are not kept.

They would be a third of a job's bytes. Stored rows depend on these formulas, which must never change.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.stats.columns import Floats

Fields = Mapping[str, NDArray[Any]]


def derived(mean: Floats, variance: Floats | None) -> dict[str, NDArray[Any]]:
    deviation = np.full_like(mean, np.nan) if variance is None else np.sqrt(variance)
    margin = 1.959963984540054 * deviation
    with np.errstate(divide="ignore", invalid="ignore"):  # A bootstrap's variance can be zero.
        score = np.where(np.isnan(deviation), 0, mean / deviation)
    return {"score": score, "margin": margin, "significant": np.abs(mean) > margin}


def leave_out(fields: Fields, mean: Floats, variance: Floats | None) -> Fields:
    """Drop those of `score`, `margin` and `significant` that `derived` recomputes exactly.

    A reader recomputes them only if `score` is missing. `significant` alone differs where a concept lost to the decoys.
    """
    again = derived(mean, variance)
    same = {name for name in again if name in fields and np.array_equal(fields[name], again[name], equal_nan=True)}
    if same >= {"score", "margin"} and "significant" in fields:
        return {name: array for name, array in fields.items() if name not in same}
    return fields
