"""Intervals of a share, such as an accuracy, and of its change."""

import numpy as np
from scipy.special import betaincinv

from uace.stats.columns import Flags, Indices

Interval = tuple[float, float]


def share_interval(hits: int, count: int, error_rate: float = 0.05) -> Interval:
    """Return Clopper and Pearson's interval, which never misses more often than `error_rate`."""
    low = betaincinv(hits, count - hits + 1, error_rate / 2) if hits else 0
    high = betaincinv(hits + 1, count - hits, 1 - error_rate / 2) if hits < count else 1
    return float(low), float(high)


def share_change(one: Flags, other: Flags, ours: Indices, theirs: Indices, error_rate: float) -> Interval:
    """Return an interval of the first share less the second. `ours` and `theirs` are the shared images' rows.

    This is Newcombe's: the distances to the ends of each share's own interval are added in quadrature, less
    what the shared images make them covary.
    """
    p, q = one.mean(), other.mean()
    (p_low, p_high), (q_low, q_high) = (share_interval(int(s.sum()), len(s), error_rate) for s in (one, other))
    # Half an image of disagreement is allowed for, or two models that happen to agree on all would get no width.
    together = float(np.sum((one[ours] - p) * (other[theirs] - q)))
    spread = np.sqrt(len(one) * p * (1 - p) * len(other) * q * (1 - q))
    correlation = np.sign(together) * max(abs(together) - 0.5, 0) / spread if spread else 0

    def reach(a: float, b: float) -> float:
        return float(np.sqrt(max(a**2 + b**2 - 2 * correlation * a * b, 0)))

    return float(p - q) - reach(p - p_low, q_high - q), float(p - q) + reach(p_high - p, q - q_low)
