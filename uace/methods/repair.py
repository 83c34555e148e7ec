"""Refitting a classifier's last layer so that it stops relying on some concepts (after Kirichenko et al., 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uace.stats.columns import Flags, Floats, Indices

# These strengths assume features that are scaled to a mean squared distance of 1 from their centre.
INVERSE_PENALTY = 30.0
PAIRING = 300.0
_BALANCING_STEPS = 100


@dataclass(frozen=True)
class Examples:
    """The training rows for one concept. An image may have several, such as before and after an edit."""

    features: Floats
    """The last layer's inputs, (R, D)."""
    images: Indices
    """Which image each row shows, (R,)."""
    has_concept: Flags
    in_pair: Flags
    """Which rows are paired. Of those, the second half are the first half's images with the concept added."""

    @classmethod
    def unedited(cls, features: Floats, has_concept: Flags) -> "Examples":
        return cls(features, np.arange(len(features)), has_concept, np.zeros(len(features), bool))

    @property
    def are_pairs(self) -> bool:
        return bool(self.in_pair.any())

    def take(self, images: Flags) -> "Examples":
        rows = images[self.images]
        return Examples(self.features[rows], self.images[rows], self.has_concept[rows], self.in_pair[rows])


def refit(
    concepts: Sequence[Examples], labels: Indices, logits: int, *, has_bias: bool = True
) -> tuple[Floats, Floats]:
    """Return the weight, (L, D), and bias, (L,), of a group-balanced logistic regression.

    A group is one class with a concept, or one class without it. Each edit's rows have the same total weight, and so
    have the unedited images, which all concepts without pairs must share. Each edit adds a penalty on the mean of
    ‖WΔ‖², where W is the weight and Δ a pair's difference in features. That equals the plain ridge penalty on features
    multiplied by (I + γ Σ E[ΔΔᵀ])^(−1/2), with γ = `PAIRING` and the sum over edits.
    """
    from sklearn.linear_model import LogisticRegression  # scikit-learn takes a second to import.

    edits = [examples for examples in concepts if examples.are_pairs]
    unpaired = [examples for examples in concepts if len(examples.images) and not examples.are_pairs]
    of_image = _image_weights(unpaired, labels)
    weights = [_balanced(of_image[one.images], 2 * labels[one.images] + one.has_concept) for one in edits]
    weights += [_balanced(of_image[one.images], labels[one.images]) for one in unpaired[:1]]
    parts = [*edits, *unpaired[:1]]

    x = np.vstack([part.features for part in parts], dtype=float)
    centre = x.mean(axis=0) * has_bias
    x -= centre
    scale = np.sqrt(np.mean(np.sum(x**2, axis=1))) or 1
    shrink = np.eye(x.shape[1]) / scale
    if edits:
        spread, axes = np.linalg.eigh(sum(_second_moment(examples) for examples in edits) / scale**2)
        shrink = axes / np.sqrt(1 + PAIRING * np.maximum(spread, 0)) / scale
    # More edits of the same images are not more images, so they do not weaken the ridge penalty.
    total = max(len(part.images) for part in parts)
    classes = np.concatenate([labels[part.images] for part in parts])
    fit = LogisticRegression(C=INVERSE_PENALTY, fit_intercept=has_bias, max_iter=1000)
    fit.fit(x @ shrink, classes, sample_weight=np.concatenate(weights) * total / len(parts))
    weight = fit.coef_ @ shrink.T
    bias = fit.intercept_ - weight @ centre
    return (np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2) if logits == 2 else (weight, bias)


def _second_moment(examples: Examples) -> Floats:
    """Return E[ΔΔᵀ], (D, D), over an edit's pairs."""
    before, after = np.split(examples.features[examples.in_pair], 2)
    differences = after - before
    return differences.T @ differences / len(differences)


def _balanced(weights: Floats, groups: Indices) -> Floats:
    """Rescale `weights` so that every group has the same total, and all of them sum to 1."""
    return weights / np.bincount(groups, weights)[groups] / len(np.unique(groups))


def _image_weights(unpaired: Sequence[Examples], labels: Indices) -> Floats:
    """Weigh the images, (N,), so that in each class each of these concepts is as common as its absence.

    This is raking. It balances all concepts at once, and needs no image of each of their combinations. Where they
    cannot all be balanced, it ends in a compromise that does not depend on their order.
    """
    weights = np.ones(len(labels))
    if not unpaired:
        return weights
    images = unpaired[0].images
    groupings = [2 * labels[images] + examples.has_concept for examples in unpaired]
    for _ in range(_BALANCING_STEPS):
        proposals = [np.log(_balanced(weights[images], groups)) for groups in groupings]
        weights[images] = np.exp(np.mean(proposals, axis=0))
    return weights
