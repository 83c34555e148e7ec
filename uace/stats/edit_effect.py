"""An edit's effect: half of a target's mean change, divided by its standard deviation on the unedited images."""

import numpy as np

from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, Indices, standardise
from uace.stats.estimate import EffectEstimate, satterthwaite, weight_sums
from uace.stats.influence import Influence


def edit_effects(changes: Floats, targets: Floats, clusters: Clusters | None = None) -> EffectEstimate:
    """Return an edit's effects, (L, 1), from each image's change and its unedited targets, both (N, L).

    `changes` is NaN in the rows that were not edited. Halving puts the effect on the scale of a slope on a concept that
    half of the images have. With d the change, θ the effect, σ the standard deviation and z the standardised target,
    the influence is (dᵢ − d̄) / 2σ(n − m) − θ(zᵢ² − 1) / 2N. Of the n edited images, m are in the cluster of image i.
    """
    edited = ~np.isnan(changes[:, 0])
    z = standardise(targets)
    clusters = clusters or Clusters.single(len(z))
    edited_clusters = clusters[edited]
    value = np.full(z.shape[1], np.nan)
    influence = np.zeros_like(z)
    freedom = np.array([np.nan])
    if edited_clusters.count > 1:
        scaled = changes[edited] / (2 * np.where(z.any(axis=0), targets.std(axis=0), np.nan))
        value = scaled.mean(axis=0)
        others = len(scaled) - edited_clusters.sizes[edited_clusters.numbers, None]
        influence = -value * (z**2 - 1) / (2 * len(z))
        influence[edited] += (scaled - value) / others
        freedom = satterthwaite(weight_sums(1 / others, edited_clusters), defined=np.array([True]))
    return EffectEstimate(value[:, None], freedom=freedom, influence=Influence.of_one_column(influence, clusters))


def class_contrasts(
    changes: Floats, sides: Indices, targets: Floats, clusters: Clusters, donors: Indices | None = None
) -> EffectEstimate:
    """Return the effects, (L, 1), of an edit that moves different classes' images in opposite directions.

    `sides`, (N, L), is −1 where the edit takes something of the target's class from the image, +1 for the images to
    compare those with, and 0 for the rest. With d₋ and d₊ the two sides' mean changes, the effect is (d₊ − d₋) / 4σ.
    For two classes, that is half the mean fall of an image's own class's target, over σ. A change that all images
    share cancels. `donors`, (N, 2), has the rows of the images that a swap took parts from.
    """
    z = standardise(targets)
    scaled = changes / (4 * np.where(z.any(axis=0), targets.std(axis=0), np.nan))
    sides = np.where(np.isnan(changes), 0, sides)
    value = np.zeros(z.shape[1])
    influence = np.zeros_like(z)
    weights = np.zeros_like(z)
    for side in (-1, 1):
        chosen = sides == side
        count = np.where(clusters.count_among(chosen) > 1, chosen.sum(axis=0), np.nan)
        mean = np.where(chosen, scaled, 0).sum(axis=0) / count
        weight = chosen / (count - clusters.totals(chosen.astype(float)))
        value += side * mean
        influence += side * weight * np.where(chosen, scaled - mean, 0)
        weights += weight
    is_defined = np.isfinite(value)
    if donors is not None:
        influence *= np.sqrt(_donor_reuse(weights, donors, clusters))
    influence -= value * (z**2 - 1) / (2 * len(z))
    freedom = satterthwaite(weight_sums(weights, clusters), defined=is_defined, fitted=2)
    return EffectEstimate(
        value[:, None], freedom=freedom[:, None], influence=Influence.of_one_column(influence, clusters)
    )


def _donor_reuse(weights: Floats, donors: Indices, clusters: Clusters) -> Floats:
    """Return by what factor, (L,), the variance can grow because images share donors, or donors share a cluster.

    It is 1 if every donor is used once, and exact if the donors cause all of the variation.
    """
    edited = np.flatnonzero(donors[:, 0] >= 0)
    by_donor = np.zeros((clusters.count, weights.shape[1]))
    for column in donors[edited].T:
        np.add.at(by_donor, clusters.numbers[column], weights[edited])
    return np.sum(by_donor**2, axis=0) / (2 * np.sum(weights**2, axis=0))
