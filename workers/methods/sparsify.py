"""Which weights a short explanation needs (Section 3, "Sparsifying weights")."""

import numpy as np
from scipy.sparse import csr_array

from workers.methods.base import Flags, decisions
from workers.methods.ridge import Floats

# Each threshold costs N × L. Under this budget every distinct |μ| is tried; over it, an even spread.
BUDGET = 200_000_000
FEWEST_THRESHOLDS = 100


def sparsify(weights: Floats, design: Floats, targets: Floats, kappa: float) -> Flags:
    """Mark the (L, K) weights at or above the largest threshold on |μ| that costs at most `kappa`.

    The cost is in top-1 agreement with the (N, L) targets, or in R² for one logit. `design` is
    centred, (N, K). Agreement is not monotonic in the threshold, so this scans from the top.
    """
    wanted = decisions(targets)

    def quality(predicted: Floats) -> float:
        if targets.shape[1] == 1:
            return float(1 - np.mean((predicted - targets) ** 2) / targets.var())
        return float(np.mean(decisions(predicted) == wanted))

    size = np.abs(weights)
    if not size.any():
        return np.zeros(weights.shape, dtype=bool)
    predicted = np.tile(targets.mean(axis=0), (len(targets), 1))
    floor = quality(predicted + design @ weights.T) - kappa - 1e-12

    order = np.argsort(-size, axis=None)[: np.count_nonzero(size)]
    descending = size.ravel()[order]
    ends = np.append(np.flatnonzero(np.diff(descending)) + 1, len(order))
    count = min(len(ends), max(FEWEST_THRESHOLDS, BUDGET // targets.size))
    by_concept = np.ascontiguousarray(design.T)
    threshold, start = np.inf, 0
    for end in ends[np.linspace(0, len(ends) - 1, count).round().astype(int)]:
        if quality(predicted) >= floor:
            break
        where = np.unravel_index(order[start:end], weights.shape)
        predicted += (csr_array((weights[where], where), shape=weights.shape) @ by_concept).T
        threshold, start = descending[end - 1], end
    return size >= threshold
