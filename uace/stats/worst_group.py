"""Worst-group accuracy, a bootstrap confidence interval for a gain in it, and what a shortcut adds to recall."""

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


def shortcut_worth(right: Flags, classes: Indices, has_concept: Flags, count: int) -> Floats:
    """Return how much of each of `count` classes' recall, (count,), a model may owe to a concept.

    A class that is right 100% of the time with the concept and 60% without has a recall of 80% where the concept says
    nothing of the class, so it owes half of the gap. A class gets at least the mean over classes: adding a stamp
    does nothing to the class whose images all have one, and only the other classes show what the stamp is worth.
    """
    groups = 2 * classes + has_concept
    sizes = np.bincount(groups, minlength=2 * count)
    accuracies = np.bincount(groups, right, 2 * count) / np.where(sizes, sizes, np.nan)
    halves = np.abs(accuracies[::2] - accuracies[1::2]) / 2
    return np.zeros(count) if np.isnan(halves).all() else np.fmax(halves, np.nanmean(halves))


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
