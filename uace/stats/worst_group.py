"""Worst-group accuracy, and a bootstrap confidence interval for a gain in it."""

import numpy as np

from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices

_RESAMPLES = 1000


def _accuracies(right: Flags, groups: Indices, weights: Floats) -> Floats:
    """Return each group's weighted accuracy, or infinity for a group that has no rows."""
    sizes = np.bincount(groups, weights)
    return np.divide(np.bincount(groups, weights * right), sizes, out=np.full(len(sizes), np.inf), where=sizes > 0)


def worst_group(right: Flags, groups: Indices) -> tuple[int, float]:
    accuracies = _accuracies(right, groups, np.ones(len(right)))
    return int(accuracies.argmin()), float(accuracies.min())


def gain_interval(
    old: Flags, new: Flags, groups: Indices, clusters: Clusters, rng: np.random.Generator
) -> tuple[float, float]:
    """Return a 95% bootstrap interval of the gain from `old` to `new`. A cluster's rows are drawn together."""
    gains = []
    for _ in range(_RESAMPLES):
        draws = np.bincount(rng.integers(clusters.count, size=clusters.count), minlength=clusters.count)
        weights = draws[clusters.numbers].astype(float)
        gains.append(_accuracies(new, groups, weights).min() - _accuracies(old, groups, weights).min())
    low, high = np.quantile(gains, [0.025, 0.975]).tolist()
    return low, high
