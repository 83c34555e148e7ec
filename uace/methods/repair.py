"""Refitting a classifier's last layer so that it stops relying on a concept (after Kirichenko et al., 2023)."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from uace.stats.columns import Flags, Floats, Indices

# These strengths assume features that are scaled to a mean squared distance of 1 from their centre.
INVERSE_PENALTY = 30.0
PAIRING = 300.0


@dataclass(frozen=True)
class Examples:
    """The training set of the refit. An image may have several rows, such as before and after an edit."""

    features: Floats
    """The last layer's inputs, (R, D)."""
    images: Indices
    """Which image each row shows, (R,)."""
    has_concept: Flags
    in_pair: Flags
    """Which rows are paired. Of those, the second half are the first half's images with the concept added."""

    @property
    def are_pairs(self) -> bool:
        return bool(self.in_pair.any())

    def take(self, images: Flags) -> "Examples":
        rows = images[self.images]
        return Examples(self.features[rows], self.images[rows], self.has_concept[rows], self.in_pair[rows])


def refit(examples: Examples, labels: Indices, logits: int, *, has_bias: bool = True) -> tuple[Floats, Floats]:
    """Return the weight, (L, D), and bias, (L,), of a group-balanced logistic regression.

    A group is one class with the concept, or one class without it. Before-and-after pairs add a penalty on the mean of
    ‖WΔ‖², where W is the weight and Δ a pair's difference in features. That equals the plain ridge penalty on features
    multiplied by (I + γ E[ΔΔᵀ])^(−1/2), with γ = `PAIRING`.
    """
    classes = labels[examples.images]
    centre = examples.features.mean(axis=0) * has_bias
    x = examples.features - centre
    shrink = np.eye(x.shape[1]) / (np.sqrt(np.mean(np.sum(x**2, axis=1))) or 1)
    if examples.are_pairs:
        before, after = np.split(x[examples.in_pair] @ shrink, 2)
        spread, axes = np.linalg.eigh((after - before).T @ (after - before) / len(after))
        shrink = shrink @ axes / np.sqrt(1 + PAIRING * np.maximum(spread, 0))
    _, groups, sizes = np.unique(2 * classes + examples.has_concept, return_inverse=True, return_counts=True)
    fit = LogisticRegression(C=INVERSE_PENALTY, fit_intercept=has_bias, max_iter=1000)
    fit.fit(x @ shrink, classes, sample_weight=len(x) / len(sizes) / sizes[groups])
    weight = fit.coef_ @ shrink.T
    bias = fit.intercept_ - weight @ centre
    return (np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2) if logits == 2 else (weight, bias)
