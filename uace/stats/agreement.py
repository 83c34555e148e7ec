"""How much two rankings of the same concepts differ. Scores are (L, K), and results (L,)."""

import numpy as np

from uace.stats.columns import Flags, Floats

DISTANCE_TOP = 20
OVERLAP_TOP = 10


def mid_ranks(score: Floats) -> Floats:
    """Rank each row from 0, highest score first. Ties share their mean rank, so a lasso's zeros have no order."""
    from scipy.stats import rankdata  # This import takes a second, and most jobs and requests do not need it.

    return rankdata(-score, axis=1) - 1


def rank_distance(one: Floats, other: Floats) -> Floats:
    """Return the U-ACE paper's drift, (L,): the mean absolute difference in rank/K over concepts in either top 20."""
    leading = _leading(one, DISTANCE_TOP) | _leading(other, DISTANCE_TOP)
    return (np.abs(mid_ranks(one) - mid_ranks(other)) * leading).sum(axis=1) / _count(leading) / one.shape[1]


def top_overlap(one: Floats, other: Floats) -> Floats:
    """Return how many concepts are in both top tens, (L,), as a share of the longer list. Zero scores are left out."""
    first = _leading(one, OVERLAP_TOP)
    second = _leading(other, OVERLAP_TOP)
    return (first & second).sum(axis=1) / np.fmax(_count(first), _count(second))


def _leading(score: Floats, top: int) -> Flags:
    return (mid_ranks(score) < top) & (score != 0)


def _count(flags: Flags) -> Floats:
    return np.where(flags.any(axis=1), flags.sum(axis=1), np.nan)


def kendall_tau(one: Floats, other: Floats) -> Floats:
    """Return Kendall's τ-b, (L,), which allows for a lasso's many tied zeros. It is NaN where either is all ties."""
    from scipy import stats  # A job with one method does not pay for this import.

    defined = (np.ptp(one, axis=1) > 0) & (np.ptp(other, axis=1) > 0)
    rows = zip(one, other, defined, strict=True)
    return np.array([stats.kendalltau(a, b, method="auto").statistic if ok else np.nan for a, b, ok in rows])
