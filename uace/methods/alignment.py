"""Concept activations and their noise (Section 3.1 of the U-ACE paper)."""

from functools import cached_property

import numpy as np

from uace.methods.ridge import LeaveOneOut, Ridge
from uace.stats.columns import Centred, Floats, blocks

# The cap on alignment. A perfectly encoded concept would have no noise, and so a prior of infinite variance.
MAX_ALIGNMENT = 0.9999
# Below this, a concept counts as not encoded.
LOW_ALIGNMENT = 0.2


class NoisyConcepts:
    """Concept activations with their noise. By Proposition 1, each activation lies within ±s of its mean m.

    m = cos θ cos α and s = sin θ sin α. Here cos θ is the image's similarity to the concept, and cos α the concept's
    `alignment` with the model's features. Annotations are not cosines, so for them s = sin α.
    """

    alignment: Floats
    """Each concept's cos α, (K,)."""
    strengths: Floats
    """The ridge strength at which each concept aligns best, (K,)."""

    def __init__(self, features: Floats, similarities: Floats, *, annotated: bool) -> None:
        self._similarities, self._annotated = similarities, annotated
        self.alignment, self.strengths = alignment(features, similarities)

    @property
    def m(self) -> Floats:
        """Each activation's mean m, (N, K): the similarity times the concept's alignment."""
        return self._similarities * self.alignment

    @property
    def s(self) -> Floats:
        """How far each activation may lie from its mean, s, (N, K)."""
        return self._s(self._similarities)

    @cached_property
    def noise(self) -> Floats:
        """Each concept's noise ε, (K,): the mean over images of the activations' half-width `s`."""
        count = len(self._similarities)
        return np.sum([self._s(self._similarities[rows]).sum(axis=0) for rows in blocks(count)], axis=0) / count

    def _s(self, similarities: Floats) -> Floats:
        sin_alpha = np.sqrt(1 - self.alignment**2)
        if self._annotated:
            return np.broadcast_to(sin_alpha, similarities.shape)
        # The floor keeps the prior proper for a column whose every cosine is ±1.
        return np.sqrt(np.maximum(1 - similarities**2, 1e-12)) * sin_alpha


def alignment(features: Floats, similarities: Floats) -> tuple[Floats, Floats]:
    """Return how well (N, D) features predict each column of (N, K) similarities: cos α and its ridge strength.

    Both are (K,). The paper's maximum over concept vectors is a least-squares fit, which in sample is near 1 even for
    noise unless N ≫ D. This is the same correlation measured by leave-one-out ridge regression.
    """
    ridge, y = Ridge(Centred(features)), Centred.standard(similarities)
    best, least_mse = np.ones((2, similarities.shape[1]))
    if ridge.d2.size:
        strengths = ridge.d2.sum() / min(features.shape) * np.logspace(-3, 3, 13)
        errors = LeaveOneOut(ridge, y, strengths)
        chosen = errors.survey.argmin(axis=0)
        best, least_mse = np.where(y.live, [strengths[chosen], errors.exact(chosen)], 1)
    return np.minimum(np.sqrt(np.maximum(0, 1 - least_mse)), MAX_ALIGNMENT), best


def projection(features: Floats, similarities: Floats, strengths: Floats) -> Floats:
    """Return the concept vectors, (D, K): ridge weights from features to similarities, at `alignment`'s strengths."""
    ridge = Ridge(Centred(features))
    return ridge.weights(ridge.project(Centred(similarities)), strengths)
