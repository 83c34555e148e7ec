"""Small groups of images that share a class and look alike in all but one concept."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial.distance import squareform

from uace.stats.columns import Flags, Floats, Indices
from uace.stats.within_class import less_class_means

GROUP_SIZE = 6
_MOST_AT_ONCE = 500


def look_alikes(embeddings: Floats, present: Flags, labels: Indices) -> Indices:
    """Return each image's group number for each concept, (N, K), from (N, D) embeddings and (N, K) presence flags.

    A class may hold several kinds of subject, each with its own surroundings. Within a group the kind hardly varies,
    but the concept still does, since its direction is taken out of the embeddings before Ward's clustering.
    """
    rest = less_class_means(embeddings, labels)
    directions = rest.T @ less_class_means(present.astype(rest.dtype), labels)
    along = rest @ (directions / np.maximum(np.linalg.norm(directions, axis=0), 1e-12))
    groups = np.zeros(present.shape, np.intp)
    taken = 0
    for label in np.unique(labels):
        own = np.random.default_rng(0).permutation(np.flatnonzero(labels == label))
        for rows in np.array_split(own, -(-len(own) // _MOST_AT_ONCE)):
            count = max(1, len(rows) // GROUP_SIZE)
            products = rest[rows] @ rest[rows].T
            for column, part in enumerate(along[rows].T):
                groups[rows, column] = taken + _clusters(products - np.outer(part, part), count)
            taken += count
    return groups


def _clusters(products: Floats, count: int) -> Indices:
    """Cut points into `count` clusters, numbered from 0, given their inner products."""
    if count == 1:
        return np.zeros(len(products), np.intp)
    squares = np.diag(products)[:, None] + np.diag(products) - 2 * products
    return fcluster(ward(np.sqrt(np.maximum(squareform(squares, checks=False), 0))), count, "maxclust") - 1
