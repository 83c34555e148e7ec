"""Reliance within class: the slope of a target on a concept, after subtracting each true class's mean from both.

A contrast is an image that differs in the concept from most of its class, such as a cow that is not on grass.
"""

import numpy as np

from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices, standardise
from uace.stats.estimate import NO_SLACK, EffectEstimate, satterthwaite, weight_sums
from uace.stats.influence import Influence, Term

LEAST_CONTRASTS = 20
_LEAST_SPREAD = 1e-10
_LEAST_NOISY_SPREAD = 0.1


def less_class_means(columns: Floats, labels: Indices) -> Floats:
    """Return the (N, K) columns after subtracting from each row the mean of that image's class."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    starts = np.cumsum(sizes) - sizes
    sums = np.add.reduceat(columns[np.argsort(classes, kind="stable")], starts)
    return columns - (sums / sizes[:, None])[classes]


def within_class_slopes(
    values: Floats,
    targets: Floats,
    labels: Indices,
    clusters: Clusters | None = None,
    *,
    are_noisy: Flags | bool = False,
) -> EffectEstimate:
    """Fit each of the (N, L) targets on each of the (N, K) concepts alone, given the (N,) true classes.

    With x and y standardised over all images, and x̃ and ỹ those minus their class means, the slope is
    b = Σx̃ỹ / Σx̃². An image's influence is HC3's x̃ᵢ(ỹᵢ − b x̃ᵢ) / ((1 − hᵢ) Σx̃²), plus b(xᵢ² − yᵢ²) / 2N
    for the two standard deviations, which are estimated too. The leverage hᵢ is that of the image's whole cluster.

    `are_noisy` marks the columns that are an encoder's similarities. If the class almost determines such a column, it
    gets no slope, since what remains of it is the encoder's noise.

    A row of `values` with NaN is an image whose concepts are unknown. It counts only in the deviation of y.
    """
    n = len(values)
    clusters = clusters or Clusters.single(n)
    known = ~np.isnan(values).any(axis=1)
    if known.all():
        x = standardise(values)
    else:  # As a class of their own, in which x is constant, the unknown images do not move the slope.
        x = np.zeros_like(values)
        x[known] = standardise(values[known])
        labels = np.where(known, labels, labels.max() + 1)
    y = standardise(targets)
    x_residual = less_class_means(x, labels)
    y_residual = less_class_means(y, labels)
    spread = np.sum(x_residual**2, axis=0)
    varies = spread > n * np.where(are_noisy, _LEAST_NOISY_SPREAD, _LEAST_SPREAD)
    spread = np.where(varies, spread, 1)
    slope = np.where(np.outer(y.any(axis=0), varies), y_residual.T @ x_residual / spread, np.nan)

    slack = 1 - _leverage_of_class_means(labels, clusters)[:, None] - clusters.totals(x_residual**2) / spread
    weight = x_residual / (spread * np.maximum(slack, NO_SLACK))
    ones = np.ones((n, 1))
    of_deviation = x**2 / (2 * known.sum()) + (1 / n - known / known.sum())[:, None] / 2
    terms = [
        Term(1.0, target=y_residual, concept=weight),
        Term(slope, target=ones, concept=of_deviation - weight * x_residual),
        Term(-slope / (2 * n), target=y**2, concept=ones),
    ]
    freedom = satterthwaite(weight_sums(weight, clusters), defined=varies & (slack.min(axis=0) > NO_SLACK))
    return EffectEstimate(slope, freedom=freedom, influence=Influence(terms, clusters))


def _leverage_of_class_means(labels: Indices, clusters: Clusters) -> Floats:
    """Return the share of each image's class that is in its cluster, (N,).

    A class that lies wholly in one cluster counts as 0, since its mean affects no other cluster.
    """
    by_cluster_and_class = Clusters(clusters.numbers * (labels.max() + 1) + labels)
    share = by_cluster_and_class.totals(np.ones(len(labels))) / np.bincount(labels)[labels]
    return np.where(share < 1, share, 0)


def group_sizes(present: Flags, labels: Indices, clusters: Clusters) -> tuple[Indices, Indices]:
    """Return the classes that occur, (C,), and how many clusters of each lack and have the concept, (C, 2)."""
    classes, places = np.unique(labels, return_inverse=True)
    groups = np.unique((2 * places + present) * clusters.count + clusters.numbers) // clusters.count
    return classes, np.bincount(groups, minlength=2 * len(classes)).reshape(-1, 2)


def contrasts(present: Flags, labels: Indices, clusters: Clusters) -> int:
    """Count the clusters with an image that differs in the concept from most of its class. These set the slope."""
    classes, sizes = group_sizes(present, labels, clusters)
    rarer_side = sizes.argmin(axis=1)[np.searchsorted(classes, labels)]
    return int(clusters.count_among(present == rarer_side))


def images_to_add(sizes: Indices, narrower_by: float, more_contrasts: int) -> Indices:
    """Return about how many images each group, (C, 2), needs for an interval that is `narrower_by` times narrower.

    The variance falls as 1 / Σx̃², which is the sum of n₀n₁ / (n₀ + n₁) over the classes. So the smallest groups
    are filled first. At least `more_contrasts` of the new images are contrasts.
    """

    def information(counts: Indices) -> float:
        return float(np.sum(counts.prod(axis=1) / counts.sum(axis=1)))

    wanted = narrower_by**2 * information(sizes)
    wanted_rarer = sizes.min(axis=1).sum() + more_contrasts
    level = 0
    while information(filled := np.maximum(sizes, level)) < wanted or filled.min(axis=1).sum() < wanted_rarer:
        level += 1 + level // 50
    return filled - sizes
