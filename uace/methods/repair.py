"""Refitting a classifier's last layer so that it does without a concept (after Kirichenko et al., 2023)."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression

from uace.stats.columns import Flags, Floats, Indices

# For features whose mean squared distance from their centre is 1.
INVERSE_PENALTY = 30.0
PAIRING = 300.0


@dataclass(frozen=True)
class Examples:
    """Rows of features, several of which may show one image."""

    features: Floats
    """(R, D)."""
    images: Indices
    """Which image each row shows, (R,)."""
    has_concept: Flags
    in_pair: Flags
    """The second half of these rows are their first half with the concept put in."""

    @property
    def are_pairs(self) -> bool:
        return bool(self.in_pair.any())

    def take(self, images: Flags) -> "Examples":
        rows = images[self.images]
        return Examples(self.features[rows], self.images[rows], self.has_concept[rows], self.in_pair[rows])


def refit(examples: Examples, labels: Indices, logits: int, *, has_bias: bool = True) -> tuple[Floats, Floats]:
    """Return the weight, (L, D), and bias, (L,), of a logistic regression in which each group counts the same.

    A group is a class with the concept, or without. Pairs add a penalty on the mean of ‖WΔ‖², where Δ is a pair's
    difference: it is the plain ridge penalty on features that are shrunk by (I + γ E[ΔΔᵀ])^(−1/2).
    """
    classes, centre = labels[examples.images], examples.features.mean(axis=0) * has_bias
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
