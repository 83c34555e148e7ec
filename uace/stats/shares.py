"""Confidence intervals of a proportion (a share), such as an accuracy, and of its change."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Indices

Interval = tuple[float, float]


def share_interval(hits: float, count: float, error_rate: float = 0.05) -> Interval:
    """Return Clopper and Pearson's interval for independent images. It never misses more often than `error_rate`."""
    low = betaincinv(hits, count - hits + 1, error_rate / 2) if hits else 0
    high = betaincinv(hits + 1, count - hits, 1 - error_rate / 2) if hits < count else 1
    return float(low), float(high)


@dataclass(frozen=True)
class Share:
    """A proportion of images, such as an accuracy: a flag for each image, and the images' clusters."""

    flags: Flags
    clusters: Clusters

    @classmethod
    def among(cls, chosen: Flags | Indices, flags: Flags, clusters: Clusters) -> "Share":
        """Return the proportion among the `chosen` images, given the flags and the clusters of all images."""
        return cls(flags[chosen], clusters[chosen])

    @property
    def images(self) -> int:
        return len(self.flags)

    @property
    def hits(self) -> int:
        return int(self.flags.sum())

    @property
    def value(self) -> float:
        return self.hits / self.images

    @cached_property
    def design_effect(self) -> float:
        """How many of these images are worth one independent image: the true variance over the binomial one.

        A few mistakes are too few to estimate the correlation within clusters. So both variances include one extra
        cluster, of the typical size, whose images all agree. With no mistakes, each cluster then counts as one image.
        """
        n = self.images
        sizes = self.clusters.sizes
        if self.clusters.are_single:
            return 1.0
        if self.clusters.count == 1:
            return float(n)
        residuals = self.flags - self.value
        typical = np.sum(sizes**2) / n
        clustered = np.sum(self.clusters.sums(residuals) ** 2 / (1 - sizes / n))
        binomial = np.sum(residuals**2) / (1 - 1 / n)
        return float(np.clip((clustered + typical**2) / (binomial + typical), 1, sizes.max()))

    def interval(self, error_rate: float = 0.05) -> Interval:
        """Return Clopper and Pearson's interval at the effective number of images, as Korn and Graubard (1998) do."""
        return share_interval(self.hits / self.design_effect, self.images / self.design_effect, error_rate)

    def minus(self, other: "Share", ours: Indices, theirs: Indices, error_rate: float) -> Interval:
        """Return an interval of this share minus another. `ours` and `theirs` are the shared images' rows.

        This is Newcombe's method: the distances to the ends of each share's own interval are added in quadrature,
        with a correction for the correlation that the shared images cause.
        """
        p = self.value
        q = other.value
        p_low, p_high = self.interval(error_rate)
        q_low, q_high = other.interval(error_rate)
        numbers, other_numbers = self.clusters.beside(other.clusters, ours, theirs)
        count = max(numbers.max(), other_numbers.max()) + 1
        one = np.bincount(numbers, self.flags - p, count)
        two = np.bincount(other_numbers, other.flags - q, count)
        together = float(one @ two)
        spread = np.sqrt((one @ one) * (two @ two))
        # Without this continuity correction, two models that agree on all images would get an interval of no width.
        allowance = 0.5 * self.design_effect * other.design_effect
        correlation = np.sign(together) * max(abs(together) - allowance, 0) / spread if spread else 0

        def reach(a: float, b: float) -> float:
            return float(np.sqrt(max(a**2 + b**2 - 2 * correlation * a * b, 0)))

        return p - q - reach(p - p_low, q_high - q), p - q + reach(p_high - p, q - q_low)
