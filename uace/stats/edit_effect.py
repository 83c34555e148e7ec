"""An edit's effect: half of a target's mean change, divided by its standard deviation on the unedited images."""

import numpy as np

from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices, standardise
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


def class_sides(has_class: Flags, donors: Indices | None) -> Indices:
    """Return which images a class contrast compares, (N, L): those at −1 with those at +1. It leaves out those at 0.

    A swap compares the images that lose a part of the class with those that gain one. Any other edit compares the
    class's images with all others.
    """
    has = has_class.astype(np.intp)
    return 1 - 2 * has if donors is None else has[donors[:, 1]] - has[donors[:, 0]]


def class_contrasts(
    changes: Floats, has_class: Flags, targets: Floats, clusters: Clusters, donors: Indices | None = None
) -> EffectEstimate:
    """Return the effects, (L, 1), of an edit that moves different classes' images in opposite directions.

    `has_class`, (N, L), marks each target's own images, and `donors`, (N, 2), has the rows that a swap took parts from.
    With d₋ and d₊ the mean changes on the two `class_sides`, the effect is (d₊ − d₋) / 4σ, so a change that all images
    share cancels. For two equal classes, that is half the mean fall of an image's own class's target, over σ.
    """
    deviation, influence_on_deviation = _balanced_deviation(targets, has_class)
    scaled = changes / (4 * deviation)
    sides = np.where(np.isnan(changes), 0, class_sides(has_class, donors))
    value = np.zeros(targets.shape[1])
    influence = np.zeros(targets.shape)
    weights = np.zeros(targets.shape)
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
    influence -= value * influence_on_deviation
    freedom = satterthwaite(weight_sums(weights, clusters), defined=is_defined, fitted=2)
    return EffectEstimate(
        value[:, None], freedom=freedom[:, None], influence=Influence.of_one_column(influence, clusters)
    )


def _balanced_deviation(targets: Floats, has_class: Flags) -> tuple[Floats, Floats]:
    """Return each target's standard deviation if half of the images were of its class, (L,).

    The plain one shrinks as a class gets rarer, which would make the same reliance look larger with more classes.
    Also return each image's influence on its logarithm, (N, L).
    """
    own, rest = (
        np.where(side.any(axis=0), side, np.nan) / side.sum(axis=0).clip(1) for side in (has_class, ~has_class)
    )
    weights = (own + rest) / 2
    squares = (targets - np.sum(weights * targets, axis=0)) ** 2
    variance = np.where(np.ptp(targets, axis=0) > 0, np.sum(weights * squares, axis=0), np.nan)
    usual = np.where(has_class, np.sum(own * squares, axis=0), np.sum(rest * squares, axis=0))
    return np.sqrt(variance), weights * (squares - usual) / (2 * variance)


def _donor_reuse(weights: Floats, donors: Indices, clusters: Clusters) -> Floats:
    """Return by what factor, (L,), the variance can grow because images share donors, or donors share a cluster.

    It is 1 if every donor is used once, and exact if the donors cause all of the variation.
    """
    edited = np.flatnonzero(donors[:, 0] >= 0)
    by_donor = np.zeros((clusters.count, weights.shape[1]))
    for column in donors[edited].T:
        np.add.at(by_donor, clusters.numbers[column], weights[edited])
    return np.sum(by_donor**2, axis=0) / (2 * np.sum(weights**2, axis=0))
