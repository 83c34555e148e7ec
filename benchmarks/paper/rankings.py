"""The paper's measures of a ranking against that of `simple`. Ranks are (L, K) from 0, and results (L,)."""

import numpy as np

from uace.stats.columns import Flags, Floats, Indices
from uace.stats.ranking import places_by_score


def shuffled_ties(score: Floats, rng: np.random.Generator) -> Indices:
    """Ranks with ties in a random order. By the alphabet, as in the paper, any two lassos agree on their zeros."""
    return places_by_score(score, rng.random(score.shape).argsort(axis=1))


def distance(reference: Indices, own: Indices, top: int) -> Floats:
    """The mean difference in rank/K over the reference's leading concepts."""
    return (np.abs(own - reference) * (reference < top)).sum(axis=1) / top / reference.shape[1]


def kendall_distance(reference: Indices, own: Indices, counted: Flags) -> Floats:
    """The share of pairs of `counted` concepts that are in the other order. NaN where there is no pair."""
    shares = np.full(len(reference), np.nan)
    for row in np.flatnonzero(counted.sum(axis=1) > 1):
        one, other = reference[row, counted[row]], own[row, counted[row]]
        shares[row] = np.mean(((one[:, None] < one) != (other[:, None] < other))[np.triu_indices(len(one), 1)])
    return shares


def with_error(by_class: Floats, paper: object = None, digits: int = 2) -> str:
    """A table's cell: the mean over classes, its standard error and, in brackets, the paper's figure."""
    known = by_class[np.isfinite(by_class)]
    ours = f"{known.mean():.{digits}f} ± {known.std(ddof=1) / np.sqrt(len(known)):.{digits}f}"
    return ours if paper is None else f"{ours} [{paper}]"
