"""Concept activations and their noise (Section 3.1 of the paper)."""

from dataclasses import dataclass

import numpy as np

from workers.methods.ridge import Floats, Ridge, centre, standardise, varies

# A perfectly encoded concept would have no noise, and so a prior of infinite variance.
MAX_ALIGNMENT = 0.9999
# Below this, a concept counts as not encoded.
LOW_ALIGNMENT = 0.2


@dataclass(frozen=True)
class Activations:
    """Proposition 1: the activation of concept k in image i lies in m ± s."""

    alignment: Floats
    """cos α, (K,)."""
    m: Floats
    """(N, K)."""
    s: Floats
    """(N, K)."""
    noise: Floats
    """ε, (K,): the mean of s over images."""
    strengths: Floats
    """(K,): the ridge strength at which each concept aligns best."""


def alignment(features: Floats, similarities: Floats) -> tuple[Floats, Floats]:
    """cos α, (K,): how well (N, D) features predict each column of (N, K) similarities, and at what strength.

    The paper's maximum over v is a least-squares fit, which in sample is near 1 even for noise unless
    N ≫ D. This is the same correlation measured by leave-one-out ridge regression.
    """
    ridge = Ridge(centre(features))
    best, least_mse = np.ones((2, similarities.shape[1]))
    live = varies(similarities)
    if ridge.d2.size and live.any():
        strengths = ridge.d2.sum() / min(features.shape) * np.logspace(-3, 3, 13)
        mse = ridge.loo_mse(standardise(similarities[:, live]), strengths)
        best[live], least_mse[live] = strengths[mse.argmin(axis=0)], mse.min(axis=0)
    return np.minimum(np.sqrt(np.maximum(0, 1 - least_mse)), MAX_ALIGNMENT), best


def projection(features: Floats, similarities: Floats, strengths: Floats) -> Floats:
    """The concept vectors v, (D, K), at the (K,) strengths that `alignment` chose."""
    ridge = Ridge(centre(features))
    return ridge.weights(ridge.u.T @ centre(similarities), strengths)


def concept_activations(features: Floats, similarities: Floats, *, annotated: bool) -> Activations:
    """m = cos θ cos α and s = sin θ sin α, where cos θ is S. An annotation is no angle: s = sin α."""
    cos_alpha, strengths = alignment(features, similarities)
    sin_alpha = np.sqrt(1 - cos_alpha**2)
    if annotated:
        s = np.broadcast_to(sin_alpha, similarities.shape)
    else:
        # The floor keeps the prior proper for a column whose every cosine is ±1.
        s = np.sqrt(np.maximum(1 - similarities**2, 1e-12)) * sin_alpha
    return Activations(cos_alpha, similarities * cos_alpha, s, s.mean(axis=0), strengths)
