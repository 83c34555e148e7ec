"""Fitting a repair's layers: one for each fold, which gives the held-out figures, and one on all images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uace.methods.base import FOLDS
from uace.methods.repair import Examples, refit
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.repair_targets import Target, refuse
from uace.running.stages import Stages
from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices

# A swapped pair shows three images, so holding out a fifth of the images would leave only a third of the pairs.
FOLDS_WITH_SWAPS = 10


@dataclass(frozen=True)
class Heads:
    """Each layer is a weight, (L, D), and a bias, (L,)."""

    whole: tuple[Floats, Floats]
    by_fold: list[tuple[Floats, Floats]]
    folds: Indices
    """Each image's fold, (N,)."""

    def held_out_logits(self, features: Floats, images: Indices) -> Floats:
        """Return the logits, (R, L), of versions of `images`, each from the layer that never saw its image."""
        logits = np.empty((len(images), len(self.whole[0])))
        for fold, (weight, bias) in enumerate(self.by_fold):
            rows = self.folds[images] == fold
            logits[rows] = features[rows] @ weight.T + bias
        return logits


def fit_heads(targets: Sequence[Target], measured: Measurements, seed: int, stages: Stages, *, has_bias: bool) -> Heads:
    labels = measured.labels
    assert labels is not None
    count = FOLDS_WITH_SWAPS if any(target.is_swap for target in targets) else FOLDS
    paired = np.concatenate([target.examples.images[target.examples.in_pair] for target in targets])
    folds = _folds(measured.clusters, labels, paired, count, seed)
    for target in targets:
        images = target.examples.images
        needed = [images[labels[images] == label] for label in np.unique(labels)]
        if target.edited:
            needed.append(target.edited.rows)
        if any(np.ptp(folds[rows]) == 0 for rows in needed):
            raise refuse(
                "more independent images of the rarest classes, so that some of each can be held out. Add images of "
                "those classes."
            )
    layers = []
    # No image is in the last fold, so its layer is fitted on all.
    for fold in range(count + 1):
        stages("repairing", fold, count + 1)
        examples = training_examples(targets, measured, held_out=folds == fold)
        layers.append(refit(examples, labels, measured.rows.logits.shape[1], has_bias=has_bias))
    return Heads(whole=layers[-1], by_fold=layers[:-1], folds=folds)


def training_examples(targets: Sequence[Target], measured: Measurements, held_out: Flags) -> list[Examples]:
    """Return the examples that give nothing away about the `held_out` images, (N,), or their edited copies.

    A swapped pair is left out if a donor of it is held out, or is also a donor of a held-out image. The layer learns to
    ignore the very parts that it is fitted on, so those would make its effect look smaller than on new images.
    """
    clusters = measured.clusters.numbers
    swaps = {}
    banned = [clusters[held_out]]
    for at, target in enumerate(targets):
        if target.edited is not None and target.edited.donors is not None:
            swaps[at] = (target.edited.rows, clusters[target.edited.donors])
            banned.append(clusters[target.edited.donors[held_out[target.edited.rows]]].ravel())
    found = []
    for at, target in enumerate(targets):
        usable = ~held_out
        if at in swaps:
            hosts, donors = swaps[at]
            usable[hosts] &= ~np.isin(donors, np.concatenate(banned)).any(axis=1)
        found.append(target.examples.take(usable))
    if swaps and all(target.edited for target in targets):
        # Both sides of a swap are edited, and the layer must also work on images as they are.
        found.append(Examples.unedited(measured.rows.features, np.zeros_like(held_out)).take(~held_out))
    return found


def _folds(clusters: Clusters, labels: Indices, paired: Indices, count: int, seed: int) -> Indices:
    """Return each image's fold, (N,). A class's clusters are dealt out in turn, those with `paired` rows first."""
    has_pair = clusters.sums(np.isin(np.arange(len(labels)), paired)) > 0
    # A cluster with several classes counts as the rarest of them.
    by_rarity = np.lexsort((np.bincount(labels)[labels], clusters.numbers))
    classes = labels[by_rarity[clusters.starts]]
    shuffled = np.random.default_rng(seed).permutation(clusters.count)
    folds = np.empty(clusters.count, np.intp)
    folds[np.lexsort((shuffled, classes, ~has_pair))] = np.arange(clusters.count) % count
    return folds[clusters.numbers]
