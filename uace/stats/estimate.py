"""The one type that every effect is returned as: a value, its confidence interval, and its difference from another.

To add a kind of estimate, write a function that returns an `EffectEstimate` with each image's influence on the value,
as `edit_effect.py` does. Cluster-robust intervals and paired differences then need no more code.
"""

import numpy as np
from scipy.special import stdtrit

from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.influence import Influence

# Where 1 − leverage is this small, one cluster alone determines the slope, which then has no interval.
NO_SLACK = 1e-9


class EffectEstimate:
    """The estimated effects of K concepts, or of one edit, on L targets. NaN marks one that is undefined."""

    def __init__(
        self, value: Floats, *, freedom: Floats, influence: Influence | None = None, variance: Floats | None = None
    ) -> None:
        """Give `influence`, `variance` or both. A missing variance is computed. `minus` needs `influence`."""
        self.value = value
        """The effects, (L, K)."""
        self.freedom = freedom
        """Satterthwaite's degrees of freedom, (K,). A rare concept has few, since few images determine its variance."""
        self.influence = influence
        self._variance = variance

    @property
    def variance(self) -> Floats:
        """The cluster-robust variance of each effect, (L, K). It is computed when first asked for."""
        if self._variance is None:
            assert self.influence
            self._variance = self.influence.variance()
        return self._variance

    def margin(self, error_rate: float) -> Floats:
        """Return half the width, (L, K), of the confidence interval that misses with probability `error_rate`."""
        return -stdtrit(self.freedom, error_rate / 2) * np.sqrt(np.maximum(self.variance, 0))

    def minus(self, other: "EffectEstimate", ours: Indices, theirs: Indices) -> "EffectEstimate":
        """Return these effects minus those of another sample.

        `ours` and `theirs` are the rows that the shared images have in each sample. They make the two estimates covary.
        """
        assert self.influence
        assert other.influence
        return EffectEstimate(
            self.value - other.value,
            freedom=np.minimum(self.freedom, other.freedom),
            variance=self.influence.variance_of_difference(other.influence, ours, theirs),
        )


def weight_sums(weights: Floats, clusters: Clusters) -> Floats:
    """Return the two sums, (2, K), that `satterthwaite` needs, given each image's weight in the estimate, (N, K).

    Each cluster gets the largest weight that its images could have together, which they reach if they are copies.
    """
    squares = clusters.sizes[:, None] * clusters.sums(weights**2)
    return np.array([squares.sum(axis=0), np.einsum("ij,ij->j", squares, squares)])


def satterthwaite(sums: Floats, defined: Flags, fitted: int = 1) -> Floats:
    """Return the degrees of freedom, (K,), of a weighted sum of squares, from its `weight_sums`."""
    return np.where(defined, np.maximum(sums[0] ** 2 / np.where(defined, sums[1], 1) - fitted, 1), np.nan)
