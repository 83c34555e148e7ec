"""Near-synonyms: concepts that are so correlated on the probe set that they share their importance."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from uace.stats.columns import Centred, Floats, Indices, blocks, gram

# Clustering needs every pair's correlation in memory.
MOST_CONCEPTS = 10_000


def near_synonyms(similarities: Floats, correlation: float) -> list[Indices]:
    """Find the groups of two or more columns of (N, K) in which every pair correlates by `correlation` at least.

    Each group lists its most typical column first.
    """
    if not 2 <= similarities.shape[1] <= MOST_CONCEPTS:
        return []
    distance = np.maximum(1 - gram(Centred.standard(similarities)) / len(similarities), 0)
    labels = fcluster(linkage(squareform(distance, checks=False), "complete"), 1 - correlation + 1e-9, "distance")
    clusters = (np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1))
    # Rounding keeps the two members of a pair tied, and so in the list's order.
    return [
        members[np.argsort(distance[np.ix_(members, members)].sum(axis=0).round(9), kind="stable")]
        for members in sorted(clusters, key=lambda members: members[0])
    ]


def sum_by_group(rows: Floats, groups: list[Indices]) -> Floats:
    """Sum an array with a row for each concept into one with a row for each group of concepts."""
    return np.array([rows[members].sum(axis=0) for members in groups])


def group_values(similarities: Floats, groups: list[Indices]) -> Floats:
    """Return the sum, (N, G), of each group's standardised columns of (N, K) similarities."""
    x = Centred.standard(similarities)
    return np.vstack([sum_by_group(x[rows].T, groups).T for rows in blocks(len(x))])
