"""How far two rankings of the same concepts are apart. Scores are (L, K), and results (L,)."""

import numpy as np
from scipy import stats

from workers.methods.base import Indices
from workers.methods.ridge import Floats

DISTANCE_TOP = 20
OVERLAP_TOP = 10


def ranks(score: Floats, alphabet: Indices) -> Indices:
    """0 for the highest score; ties go by each concept's place in the alphabet."""
    return np.argsort(np.lexsort((np.broadcast_to(alphabet, score.shape), -score)))


def rank_distance(one: Indices, other: Indices) -> Floats:
    """The paper's drift: the mean difference in rank/K, over the union of both top twenties."""
    leading = (one < DISTANCE_TOP) | (other < DISTANCE_TOP)
    return (np.abs(one - other) * leading).sum(axis=1) / leading.sum(axis=1) / one.shape[1]


def top_overlap(one: Indices, other: Indices) -> Floats:
    """The share of one top ten that is in the other."""
    return ((one < OVERLAP_TOP) & (other < OVERLAP_TOP)).sum(axis=1) / min(OVERLAP_TOP, one.shape[1])


def kendall_tau(one: Floats, other: Floats) -> Floats:
    """τ-b of the scores, which allows for a lasso's many tied zeros. NaN where either is all ties."""
    defined = (np.ptp(one, axis=1) > 0) & (np.ptp(other, axis=1) > 0)
    rows = zip(one, other, defined, strict=True)
    return np.array([stats.kendalltau(a, b, method="auto").statistic if ok else np.nan for a, b, ok in rows])
