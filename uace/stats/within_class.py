"""Reliance within class: the slope of a target on a concept, once each true class's means are taken from both."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from uace.stats.columns import Flags, Floats, Indices, standardise
from uace.stats.effect import Slopes, satterthwaite

LEAST_CONTRASTS = 20
_NO_SLACK = 1e-9
_LEAST_SPREAD = 1e-10
_LEAST_NOISY_SPREAD = 0.1
# A part of each image's influence: a coefficient (L, K), a factor of the concept (N, K) and one of the target (N, L).
_Term = tuple[Floats | float, Floats, Floats]


def less_class_means(columns: Floats, labels: Indices) -> Floats:
    """Return the (N, K) columns, with the mean of each image's class taken from its row."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    starts = np.cumsum(sizes) - sizes
    sums = np.add.reduceat(columns[np.argsort(classes, kind="stable")], starts)
    return columns - (sums / sizes[:, None])[classes]


@dataclass(frozen=True)
class Reliance:
    """The slopes of one sample, with each image's influence on them, from which variances and covariances follow."""

    value: Floats
    freedom: Floats
    terms: list[_Term]

    @classmethod
    def of(cls, values: Floats, targets: Floats, labels: Indices, are_noisy: Flags | bool = False) -> "Reliance":
        """Fit each of the (N, L) targets on each of the (N, K) concepts alone, given the (N,) true classes.

        With x and y standardised over all images, and x̃ and ỹ what their class means leave, the slope is
        b = Σx̃ỹ / Σx̃². An image's influence is HC3's x̃ᵢ(ỹᵢ − b x̃ᵢ) / ((1 − hᵢ) Σx̃²), plus b(xᵢ² − yᵢ²) / 2N
        for the two standard deviations, which are estimated too.

        `are_noisy` marks similarities. One that the classes all but determine gets no slope, since what is left of
        it is the encoder's noise.
        """
        n, x, y = len(values), standardise(values), standardise(targets)
        own, rest = less_class_means(x, labels), less_class_means(y, labels)
        spread = np.sum(own**2, axis=0)
        varies = spread > n * np.where(are_noisy, _LEAST_NOISY_SPREAD, _LEAST_SPREAD)
        spread = np.where(varies, spread, 1)
        slope = np.where(np.outer(y.any(axis=0), varies), rest.T @ own / spread, np.nan)

        size = np.bincount(labels)[labels][:, None]
        slack = np.where(size > 1, 1 - 1 / size - own**2 / spread, 1)  # An image alone in its class has no say.
        weight = own / (spread * np.maximum(slack, _NO_SLACK))
        defined = varies & (slack.min(axis=0) > _NO_SLACK)
        terms: list[_Term] = [
            (1.0, weight, rest),
            (slope, x**2 / (2 * n) - weight * own, np.ones((n, 1))),
            (-slope / (2 * n), np.ones((n, 1)), y**2),
        ]
        return cls(slope, satterthwaite(np.sum(weight**2, axis=0), np.sum(weight**4, axis=0), defined), terms)

    def covariance(self, other: "Reliance", ours: Indices | slice, theirs: Indices | slice) -> Floats:
        """Return the covariance, (L, K), with another sample's slopes. `ours` and `theirs` are the shared rows."""
        total = np.zeros_like(self.value)
        for (c, x, y), (other_c, other_x, other_y) in product(self.terms, other.terms):
            total += c * other_c * ((y[ours] * other_y[theirs]).T @ (x[ours] * other_x[theirs]))
        return total

    def slopes(self) -> Slopes:
        return Slopes(self.value, self.covariance(self, slice(None), slice(None)), self.freedom)

    def minus(self, other: "Reliance", ours: Indices, theirs: Indices) -> Slopes:
        """Return these slopes less another sample's. Shared images make the two covary."""
        variance = self.slopes().variance + other.slopes().variance - 2 * self.covariance(other, ours, theirs)
        return Slopes(self.value - other.value, variance, np.minimum(self.freedom, other.freedom))


def group_sizes(present: Flags, labels: Indices) -> tuple[Indices, Indices]:
    """Return the classes that occur, (C,), and how many of their images lack and have the concept, (C, 2)."""
    classes, places = np.unique(labels, return_inverse=True)
    return classes, np.bincount(2 * places + present, minlength=2 * len(classes)).reshape(-1, 2)


def contrasts(sizes: Indices) -> int:
    """Count the images that are on the rarer side of the concept in their class. The slope rests on them."""
    return int(sizes.min(axis=1).sum())


def images_to_add(sizes: Indices, narrower_by: float) -> Indices:
    """Return about how many images each group, (C, 2), needs for an interval that is `narrower_by` times narrower.

    The variance falls as 1 / Σx̃², which is the sum of n₀n₁ / (n₀ + n₁) over the classes. So the smallest groups
    are filled first.
    """

    def information(counts: Indices) -> float:
        return float(np.sum(counts.prod(axis=1) / counts.sum(axis=1)))

    wanted, level = narrower_by**2 * information(sizes), 0
    while information(filled := np.maximum(sizes, level)) < wanted or contrasts(filled) < LEAST_CONTRASTS:
        level += 1 + level // 50
    return filled - sizes
