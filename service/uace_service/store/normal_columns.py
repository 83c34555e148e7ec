"""A normal posterior's score, margin and significance follow from its mean and variance, so they are not stored.

They would be a third of a job's bytes. Stored rows depend on these formulas, which must never change.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace_service.results import ClassColumns, structured


def _derived(mean: NDArray[np.float64], variance: NDArray[np.float64] | None) -> dict[str, NDArray[Any]]:
    deviation = np.full_like(mean, np.nan) if variance is None else np.sqrt(variance)
    margin = 1.959963984540054 * deviation
    with np.errstate(divide="ignore", invalid="ignore"):  # A bootstrap's variance can be zero.
        score = np.where(np.isnan(deviation), 0, mean / deviation)
    return {"score": score, "margin": margin, "significant": np.abs(mean) > margin}


def leave_out(entry: ClassColumns) -> NDArray[np.void]:
    """Return the entry's columns without `score`, `margin` and `significant`, if `put_back` restores them exactly."""
    derived, names = _derived(entry.mean, entry.variance), entry.columns.dtype.names or ()
    if all(name in names and np.array_equal(entry.columns[name], derived[name], equal_nan=True) for name in derived):
        return structured({name: entry.columns[name] for name in names if name not in derived})
    return entry.columns


def put_back(
    stored: NDArray[np.void], mean: NDArray[np.float64], variance: NDArray[np.float64] | None
) -> NDArray[np.void]:
    names = stored.dtype.names or ()
    if "score" in names:
        return stored
    return structured(_derived(mean, variance) | {name: stored[name] for name in names})
