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
    """Drop `score`, `margin` and `significant` from the fields, if `derived` can recompute all three exactly."""
    again = derived(mean, variance)
    if all(name in fields and np.array_equal(fields[name], array, equal_nan=True) for name, array in again.items()):
        return {name: array for name, array in fields.items() if name not in again}
    return fields
