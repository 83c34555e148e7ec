"""The effect: an unshrunk slope with a real confidence interval, whatever else is on the list."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from uace.stats.columns import Centred, Floats, blocks, gram, standardise

_NO_SLACK = 1e-9


@dataclass(frozen=True)
class Slopes:
    """Estimated slopes and their variances, both (L, K), with NaN where one is undefined."""

    value: Floats
    variance: Floats
    freedom: Floats
    """Satterthwaite's degrees of freedom, (K,). A rare concept's variance rests on its few images."""

    def margin(self, error_rate: float) -> Floats:
        """Return half the width, (L, K), of the confidence interval that misses with probability `error_rate`."""
        return -stdtrit(self.freedom, error_rate / 2) * np.sqrt(np.maximum(self.variance, 0))


def satterthwaite(weight: Floats, weight_squared: Floats, defined: NDArray[np.bool_], fitted: int = 1) -> Floats:
    """Return the degrees of freedom, (K,), of a weighted sum of squares, from its weights' sum and sum of squares."""
    return np.where(defined, np.maximum(weight**2 / np.where(defined, weight_squared, 1) - fitted, 1), np.nan)


def effects(values: Floats, targets: Floats) -> Slopes:
    """Return the slope, (L, K), of each standardised target (N, L) on each standardised column (N, K) alone.

    The variance is HC3's, Σᵢ (ψᵢ / (1 − hᵢ))² / N². For a raw slope ψᵢ would be xᵢeᵢ. Here the two
    standard deviations are estimated too, which gives ψᵢ = xᵢyᵢ − r(xᵢ² + yᵢ²)/2; without that,
    intervals of strong effects are too wide.
    """
    n = len(values)
    standard_x, standard_y = Centred.standard(values), Centred.standard(targets)
    slope = gram(standard_y, standard_x) / n
    defined, variance = standard_x.live, np.zeros_like(slope)
    weight, weight_squared = np.zeros((2, values.shape[1]))
    for rows in blocks(n):
        x, y = standard_x[rows], standard_y[rows]
        x2, y2 = x * x, y * y
        slack = 1 - (1 + x2) / n
        defined = defined & (slack.min(axis=0) > _NO_SLACK)
        a = 1 / np.square(np.maximum(slack, _NO_SLACK))
        w2 = a * x2
        # ψ² is expanded, so that all pairs of a target and a column take four matrix products.
        variance += (
            (1 + slope**2 / 2) * (y2.T @ w2)
            - slope * (y.T @ (w2 * x) + (y2 * y).T @ (a * x))
            + slope**2 / 4 * (np.einsum("ij,ij->j", w2, x2) + (y2 * y2).T @ a)
        ) / n**2
        weight += w2.sum(axis=0)
        weight_squared += np.einsum("ij,ij->j", w2, w2)
    known = np.where(standard_y.live[:, None] & standard_x.live, 1, np.nan)
    return Slopes(slope * known, variance * known, satterthwaite(weight, weight_squared, defined))


def controlled_effects(values: Floats, targets: Floats, controls: Floats) -> Slopes:
    """Return the effects, (L, 1), of one column (N, 1) on targets (N, L), with `controls` (N, C) held fixed.

    It is as `effects`, with the controls in the regression too. With x̃ and ỹ what they leave of x and y, ψᵢ =
    x̃ᵢ(ỹᵢ − b x̃ᵢ) / var(x̃) + b(xᵢ² − yᵢ²)/2.
    """
    n, x, y = len(values), standardise(values), standardise(targets)
    basis, sizes, _ = np.linalg.svd(standardise(controls), full_matrices=False)
    basis = basis[:, sizes > 1e-6 * np.sqrt(n)]
    own, rest = x - basis @ (basis.T @ x), y - basis @ (basis.T @ y)
    spread = np.mean(own**2)
    if spread < 1e-10:
        unknown = np.full((y.shape[1], 1), np.nan)
        return Slopes(unknown, unknown, unknown[0])
    slope = np.where(y.any(axis=0), (own.T @ rest)[0] / (n * spread), np.nan)
    slack = 1 - (1 + own**2 / spread) / n - np.sum(basis**2, axis=1, keepdims=True)
    inflation = 1 / np.maximum(slack, _NO_SLACK)
    influence = inflation * (own * (rest - slope * own) / spread + slope * (x**2 - y**2) / 2)
    weights, defined = (inflation * own) ** 2, slack.min(axis=0) > _NO_SLACK
    freedom = satterthwaite(weights.sum(axis=0), (weights**2).sum(axis=0), defined, 1 + basis.shape[1])
    return Slopes(slope[:, None], np.sum(influence**2, axis=0)[:, None] / n**2, freedom)


@dataclass(frozen=True)
class Sample:
    values: Floats
    """Each image's concept values, (N, K)."""
    targets: Floats
    """Each image's targets, (N, L)."""
    shared: NDArray[np.intp]
    """The rows of the images that the other sample has too, in the same order in both."""


def effect_changes(one: Sample, other: Sample) -> tuple[Slopes, Slopes, Slopes]:
    """Return both samples' effects and the first minus the second, each (L, K). Shared images make the two covary."""
    first, second = effects(one.values, one.targets), effects(other.values, other.targets)
    standard = [(Centred.standard(s.values), Centred.standard(s.targets), s.shared) for s in (one, other)]
    covariance = np.zeros_like(first.value)
    for some in blocks(len(one.shared)):
        terms = [
            _influence_terms(x[rows[some]], y[rows[some]], slopes.value, len(x))
            for (x, y, rows), slopes in zip(standard, (first, second), strict=True)
        ]
        for (c, x, y), (other_c, other_x, other_y) in product(*terms):
            covariance += c * other_c * ((y * other_y).T @ (x * other_x))
    variance = first.variance + second.variance - 2 * covariance
    return first, second, Slopes(first.value - second.value, variance, np.minimum(first.freedom, second.freedom))


def _influence_terms(x: Floats, y: Floats, slope: Floats, n: int) -> list[tuple[Floats | float, Floats, Floats]]:
    """Split ψᵢ / (N(1 − hᵢ)) into terms, each a coefficient, a factor of the column and a factor of the target."""
    scale = 1 / (n * np.maximum(1 - (1 + x**2) / n, _NO_SLACK))
    return [(1.0, scale * x, y), (-slope / 2, scale * x**2, np.ones_like(y)), (-slope / 2, scale, y**2)]
