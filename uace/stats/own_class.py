"""What a concept or an edit does to a class's target on that class's own images.

With many classes, those are few among all, and what is large there is small in a mean or a slope over all.
"""

import numpy as np
from scipy.special import stdtrit

from uace.stats.columns import Flags, Floats


def _mean(values: Floats, chosen: Flags) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean over its chosen rows, that mean's variance and its degrees of freedom, each (L,)."""
    count = np.where(chosen.sum(axis=0) > 1, chosen.sum(axis=0), np.nan)
    mean = np.where(chosen, values, 0).sum(axis=0) / count
    return mean, np.where(chosen, (values - mean) ** 2, 0).sum(axis=0) / (count * (count - 1)), count - 1


def _halved(value: Floats, variance: Floats, freedom: Floats, targets: Floats) -> tuple[Floats, Floats]:
    unit = 2 * np.where(targets.std(axis=0) > 0, targets.std(axis=0), np.nan)
    return value / unit, stdtrit(freedom, 0.975) * np.sqrt(variance) / unit


def own_change(changes: Floats, targets: Floats, own: Flags) -> tuple[Floats, Floats]:
    """Return an edit's effect on the rows that `own`, (N, L), marks for each target, and its 95% margin."""
    return _halved(*_mean(changes, own & ~np.isnan(changes)), targets)


def own_difference(present: Flags, targets: Floats, own: Flags) -> tuple[Floats, Floats]:
    """Return the same for the difference between those rows with a concept and without, with Welch's margin."""
    (one, v, f), (other, w, g) = (_mean(targets, own & (present == has)[:, None]) for has in (True, False))
    freedom = np.divide((v + w) ** 2, v**2 / f + w**2 / g, out=np.ones_like(v), where=v + w > 0)
    return _halved(one - other, v + w, freedom, targets)
