"""What a concept or an edit does to a class's target on that class's own images.

With many classes, each has few of the images, so a large effect on those is small in a mean or a slope over all.
"""

import numpy as np
from scipy.special import stdtrit

from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats


def _mean(values: Floats, chosen: Flags, clusters: Clusters) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean over its chosen rows, that mean's variance and its degrees of freedom, each (L,)."""
    sizes = clusters.sums(chosen.astype(float))
    count = np.where(np.count_nonzero(sizes, axis=0) > 1, sizes.sum(axis=0), np.nan)
    mean = np.where(chosen, values, 0).sum(axis=0) / count
    residuals = clusters.sums(np.where(chosen, values - mean, 0))
    variance = np.sum(residuals**2 / (count * (count - sizes)), axis=0)
    effective = np.sum(sizes**2, axis=0) ** 2 / np.where(np.isnan(count), np.nan, np.sum(sizes**4, axis=0))
    return mean, variance, np.maximum(effective - 1, 1)


def _as_effect(value: Floats, variance: Floats, freedom: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return a difference and its 95% margin in the unit of an effect: two standard deviations of the target."""
    unit = 2 * np.where(targets.std(axis=0) > 0, targets.std(axis=0), np.nan)
    return value / unit, stdtrit(freedom, 0.975) * np.sqrt(variance) / unit


def own_change(changes: Floats, targets: Floats, own: Flags, clusters: Clusters) -> tuple[Floats, Floats]:
    """Return an edit's effect on the rows that `own`, (N, L), marks for each target, and its 95% margin."""
    return _as_effect(*_mean(changes, own & ~np.isnan(changes), clusters), targets)


def own_difference(present: Flags, targets: Floats, own: Flags, clusters: Clusters) -> tuple[Floats, Floats]:
    """Return the effect of having a concept, among the rows that `own` marks, and its 95% margin (Welch's)."""
    (one, v, f), (other, w, g) = (_mean(targets, own & (present == has)[:, None], clusters) for has in (True, False))
    freedom = np.divide((v + w) ** 2, v**2 / f + w**2 / g, out=np.ones_like(v), where=v + w > 0)
    return _as_effect(one - other, v + w, freedom, targets)
