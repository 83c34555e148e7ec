"""An edit's effect: half of a target's mean change, divided by its standard deviation on the unedited images."""

import numpy as np

from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, standardise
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
