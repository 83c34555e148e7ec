"""The effect of an edit: half of the mean change of a target, over the target's deviation on the unedited images."""

from dataclasses import dataclass

import numpy as np

from uace.stats.columns import Floats, Indices, standardise
from uace.stats.effect import Slopes


@dataclass(frozen=True)
class EditEffect:
    """Each target's effect, (L,), and each image's influence on it, (N, L)."""

    value: Floats
    influence: Floats
    images: int

    @classmethod
    def of(cls, changes: Floats, targets: Floats) -> "EditEffect":
        """Take each image's change, (N, L), with NaN in the rows that were not edited, and its unedited targets.

        The half puts it on the scale of a slope on a concept that half of the images have. With θ the effect, σ the
        deviation and z the standardised target, the influence is (dᵢ − d̄) / 2σ(n − 1) − θ(zᵢ² − 1) / 2N.
        """
        edited, z = ~np.isnan(changes[:, 0]), standardise(targets)
        count = int(edited.sum())
        if count < 2:
            return cls(np.full(targets.shape[1], np.nan), np.zeros_like(z), count)
        scaled = changes[edited] / (2 * np.where(z.any(axis=0), targets.std(axis=0), np.nan))
        value = scaled.mean(axis=0)
        influence = -value * (z**2 - 1) / (2 * len(z))
        influence[edited] += (scaled - value) / (count - 1)
        return cls(value, influence, count)

    def slopes(self) -> Slopes:
        """Return the effects as one column, (L, 1)."""
        return _column(self.value, np.sum(self.influence**2, axis=0), self.images)

    def minus(self, other: "EditEffect", ours: Indices, theirs: Indices) -> Slopes:
        """Return these effects less another sample's, (L, 1). `ours` and `theirs` are the shared images' rows."""
        covariance = np.sum(self.influence[ours] * other.influence[theirs], axis=0)
        variance = np.sum(self.influence**2, axis=0) + np.sum(other.influence**2, axis=0) - 2 * covariance
        return _column(self.value - other.value, variance, min(self.images, other.images))


def _column(value: Floats, variance: Floats, images: int) -> Slopes:
    return Slopes(value[:, None], variance[:, None], np.array([images - 1 if images > 1 else np.nan]))
