"""The lowest accuracy of any group, and how sure a gain in it is."""

import numpy as np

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
    old: Flags, new: Flags, groups: Indices, images: Indices, rng: np.random.Generator
) -> tuple[float, float]:
    """Return a 95% bootstrap interval of the gain from `old` to `new`. An image's rows are drawn together."""
    distinct, places = np.unique(images, return_inverse=True)
    gains = []
    for _ in range(_RESAMPLES):
        weights = np.bincount(rng.integers(len(distinct), size=len(distinct)), minlength=len(distinct))[places].astype(
            float
        )
        gains.append(_accuracies(new, groups, weights).min() - _accuracies(old, groups, weights).min())
    low, high = np.quantile(gains, [0.025, 0.975]).tolist()
    return low, high
