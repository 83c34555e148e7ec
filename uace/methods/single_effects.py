"""A few large effects on top of many small ones: the sum of single effects with a dense term, for many classes at once.

The model is SuSiE-inf (Wang et al., 2020; Cui et al., 2024). For a standardised target y and concepts Z,

    y = Z (b₁ + … + bₘ) + X u + e,    u ~ N(0, σ²/ρ · I),    e ~ N(0, σ² I).

Each single effect bⱼ is non-zero for one concept. X u is the dense term, in which every concept has a small
weight. With X = U diag(d) Vᵀ, the dense term and the noise together are independent along the columns of U, with
variances σ²(1 + d²/ρ). So everything here is computed in that basis, where it is a weighted regression.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from uace.stats.columns import Floats, Indices

MOST_EFFECTS = 10
# The prior variance of an effect is fitted, up to that of a concept which explains the whole target.
_MOST_PRIOR_VARIANCE = 1.0
# A target's noise variance is at least this, so that an exact fit has a finite likelihood.
_LEAST_NOISE = 1e-6
_MOST_ROUNDS = 50
# A fit has converged when a round raises its log likelihood by less than this.
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Design:
    """The concepts, in the basis U of the dense term."""

    concepts: Floats
    """UᵀZ, (rank, K). Each column of Z has variance 1 and lies in the span of U."""
    d2: Floats
    """The squared singular values of X, (rank,)."""
    images: int


@dataclass(frozen=True)
class SingleEffects:
    """The posterior of each class's effects. Each array is (classes, effects, K), and zero for an unused effect."""

    probability: Floats
    """The probability that the effect is this concept's."""
    mean: Floats
    """The effect's posterior mean, if it is this concept's."""
    variance: Floats
    """Its posterior variance, likewise."""


def single_effect(score: Floats, precision: Floats) -> tuple[Floats, SingleEffects]:
    """Return the log Bayes factor, (L,), and the exact posterior, (L, K), of a regression with one non-zero weight.

    With Ω the inverse covariance of all else, `score` is zᵀΩy and `precision` is zᵀΩz for each concept z, both (L, K).
    All concepts are equally likely beforehand. The weight's prior variance is the one that best fits the
    likeliest concept.
    """
    squared = score**2
    best = np.arange(len(score)), (squared / precision).argmax(axis=1)
    prior_variance = np.clip((squared[best] - precision[best]) / precision[best] ** 2, 1e-12, _MOST_PRIOR_VARIANCE)
    variance = 1 / (precision + 1 / prior_variance[:, None])
    log_factors = (np.log(variance / prior_variance[:, None]) + squared * variance) / 2
    probability = softmax(log_factors, axis=1)
    log_factor = log_factors.max(axis=1) - np.log(probability.max(axis=1) * score.shape[1])
    return log_factor, SingleEffects(probability, score * variance, variance)


class _Fit:
    """Coordinate ascent on the variational lower bound. Arrays have a row for each class.

    The effects are fitted first, with no dense term. Started the other way, the dense term keeps some of them.
    """

    def __init__(self, design: Design, targets: Floats) -> None:
        self._design = design
        self._squares = design.concepts**2
        self._residual = targets.copy()
        self._outside = np.maximum(design.images - np.sum(targets**2, axis=1), 0)
        # Each row of `_spreads` is 1 + d²/ρ for one ρ. The first has no dense term.
        self._spreads = 1 + np.append(0, np.logspace(-2, 7, 46))[:, None] * design.d2 / design.d2.sum()
        classes, rank = targets.shape
        self.effects = SingleEffects(*np.zeros((3, classes, MOST_EFFECTS, design.concepts.shape[1])))
        self._fitted = np.zeros((classes, MOST_EFFECTS, rank))
        self._divergence = np.zeros((classes, MOST_EFFECTS))
        self._is_used = np.full((classes, MOST_EFFECTS), False)
        self._weights = np.ones((classes, rank))
        self._bound = np.full(classes, -np.inf)

        rows = np.arange(classes)
        for _ in range(_MOST_ROUNDS):
            before = self._bound[rows]
            self._fit_effects(rows)
            self._fit_dense_term(rows)
            rows = rows[self._bound[rows] - before > _TOLERANCE]
            if not rows.size:
                break

    def _fit_effects(self, rows: Indices) -> None:
        """Refit each effect in use, and unused ones until one of them stays unused."""
        precision = self._weights[rows] @ self._squares
        may_add = np.full(len(rows), True)
        for effect in range(MOST_EFFECTS):
            was_used = self._is_used[rows, effect]
            tried = was_used | may_add
            if tried.any():
                self._fit_effect(effect, rows[tried], precision[tried])
            may_add &= was_used | self._is_used[rows, effect]

    def _fit_effect(self, effect: int, rows: Indices, precision: Floats) -> None:
        target = self._residual[rows] + self._fitted[rows, effect]
        score = (self._weights[rows] * target) @ self._design.concepts
        log_factor, found = single_effect(score, precision)
        is_used = log_factor > 0
        probability = found.probability * is_used[:, None]
        weights = probability * found.mean
        self.effects.probability[rows, effect] = probability
        self.effects.mean[rows, effect] = found.mean
        self.effects.variance[rows, effect] = found.variance
        self._fitted[rows, effect] = weights @ self._design.concepts.T
        self._residual[rows] = target - self._fitted[rows, effect]
        # The posterior's divergence from the prior is the expected gain in log likelihood, less the log Bayes factor.
        gain = np.sum(weights * score - probability * (found.mean**2 + found.variance) * precision / 2, axis=1)
        self._divergence[rows, effect] = is_used * (gain - log_factor)
        self._is_used[rows, effect] = is_used

    def _fit_dense_term(self, rows: Indices) -> None:
        """Choose the ρ and σ² under which the expected squared residuals are likeliest."""
        effects = self.effects
        second_moments = np.sum(effects.probability[rows] * (effects.mean[rows] ** 2 + effects.variance[rows]), axis=1)
        squared = self._residual[rows] ** 2 + second_moments @ self._squares.T - np.sum(self._fitted[rows] ** 2, axis=1)
        freedom = self._design.images - 1
        noise = np.maximum((squared @ (1 / self._spreads.T) + self._outside[rows, None]) / freedom, _LEAST_NOISE)
        likelihood = -(freedom * np.log(noise) + np.log(self._spreads).sum(axis=1)) / 2
        best = likelihood.argmax(axis=1)
        self._weights[rows] = 1 / (noise[np.arange(len(rows)), best, None] * self._spreads[best])
        self._bound[rows] = likelihood.max(axis=1) - self._divergence[rows].sum(axis=1)


def single_effects(design: Design, targets: Floats) -> SingleEffects:
    """Fit each class's effects. `targets` is (Uᵀy)ᵀ, (classes, rank), for targets y of variance 1."""
    return _Fit(design, targets).effects
