"""How well some measurements of the images predict their classes, out of sample."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, standardise
from uace.stats.separation import auc

_NEIGHBOURS = 9
_FOLDS = 5


@dataclass(frozen=True)
class Predictability:
    scores: Floats
    """Each image's held-out score for each class, (N, L)."""
    aucs: Floats
    """The AUC of each class against the rest, (L,)."""
    errors: Floats
    """Their standard errors."""
    p_values: Floats

    def lowest(self, error_rate: float) -> Floats:
        """Return the lower end of each AUC's confidence interval."""
        return self.aucs + ndtri(error_rate / 2) * self.errors


def predictability(values: Floats, has_class: Flags, clusters: Clusters) -> Predictability:
    """Predict each class, (N, L), from `values`, (N, K), by a vote of the nearest images in other folds.

    Neighbours, unlike a linear model, find that one source's images all have one size and the other's have any.
    """
    from scipy.spatial.distance import cdist

    scaled = standardise(values.astype(float))
    distances = cdist(scaled, scaled)
    folds = (np.random.default_rng(0).permutation(clusters.count) % _FOLDS)[clusters.numbers]
    distances[folds[:, None] == folds] = np.inf
    # All images that tie with the last neighbour vote too.
    is_near = distances <= np.sort(distances, axis=1)[:, [_NEIGHBOURS - 1]]
    is_near &= np.isfinite(distances)
    scores = is_near.astype(float) @ has_class / is_near.sum(axis=1, keepdims=True)
    # Only images of one fold are compared, since equal values get equal scores only there.
    each = [folds == fold for fold in range(_FOLDS)]
    pairs = np.array([has_class[rows].sum(axis=0) * (~has_class[rows]).sum(axis=0) for rows in each])
    aucs = np.nansum(pairs * [auc(scores[rows], has_class[rows]) for rows in each], axis=0) / pairs.sum(axis=0).clip(1)
    # Hanley and McNeil's (1982) variance, counting clusters. An AUC of 1 is moved in a little, or it would have none.
    own = clusters.count_among(has_class)
    rest = clusters.count_among(~has_class)
    a = np.minimum(aucs, 1 - 0.5 / np.minimum(own, rest))
    variance = a * (1 - a) + (own - 1) * (a / (2 - a) - a**2) + (rest - 1) * (2 * a**2 / (1 + a) - a**2)
    by_chance = np.sqrt((own + rest + 1) / (12 * own * rest))
    return Predictability(scores, aucs, np.sqrt(variance / (own * rest)), ndtr((0.5 - aucs) / by_chance))
