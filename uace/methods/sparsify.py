"""Which weights a short explanation needs (Section 3, "Sparsifying weights")."""

import numpy as np
from scipy.sparse import csr_array

from uace.methods.base import decisions
from uace.stats.columns import Flags, Floats, Matrix, blocks

# Each threshold costs N × L operations. Within this budget every distinct |μ| is tried; beyond it, an evenly spaced
# subset.
BUDGET = 200_000_000
FEWEST_THRESHOLDS = 100


def sparsify(weights: Floats, design: Matrix, targets: Floats, kappa: float, *, multi_label: bool = False) -> Flags:
    """Mark the (L, K) weights to keep: those at or above the largest size threshold that costs at most `kappa`.

    The cost is in top-1 agreement with the (N, L) targets, in agreement of signs if `multi_label`, or in R² for one
    logit. `design` is centred, (N, K). Agreement is not monotonic in the threshold, so this scans from the top.
    """
    size = np.abs(weights)
    if not size.any():
        return np.zeros(weights.shape, dtype=bool)
    # Both arrays have one row of length N for each class or concept, which makes the sparse products fast.
    predicted = np.tile(targets.mean(axis=0)[:, None], len(targets))
    by_concept = np.empty(design.shape[::-1])
    for rows in blocks(len(design)):
        by_concept[:, rows] = design[rows].T
    wanted = decisions(targets), np.arange(len(targets))

    def quality(predicted: Floats) -> float:
        if len(predicted) == 1:
            return float(1 - np.mean((predicted - targets.T) ** 2) / targets.var())
        if multi_label:
            return float(np.mean((predicted > 0) == (targets.T > 0)))
        return np.count_nonzero(predicted[wanted] >= predicted.max(axis=0)) / len(targets)

    floor = quality(predicted + weights @ by_concept) - kappa - 1e-12
    if quality(predicted) >= floor:
        return np.zeros(weights.shape, dtype=bool)
    order = np.argsort(-size, axis=None)[: np.count_nonzero(size)]
    descending = size.ravel()[order]
    ends = np.append(np.flatnonzero(np.diff(descending)) + 1, len(order))
    count = min(len(ends), max(FEWEST_THRESHOLDS, BUDGET // targets.size))
    threshold, start = np.inf, 0
    for end in ends[np.linspace(0, len(ends) - 1, count).round().astype(int)]:
        classes, concepts = np.divmod(np.sort(order[start:end]), weights.shape[1])
        if len(classes) == 1:
            predicted[classes] += weights[classes, concepts] * by_concept[concepts]
        else:
            starts = np.searchsorted(classes, np.arange(len(weights) + 1))
            predicted += csr_array((weights[classes, concepts], concepts, starts), weights.shape) @ by_concept
        threshold, start = descending[end - 1], end
        if quality(predicted) >= floor:
            break
    return size >= threshold
