"""A learnt estimate of the classifier's expected output f when only the regions S of an image X are shown.

This is the conditional value function, v(S) = E[f(X) | X_S] (Frye et al., 2021).
It maps the features h of a masked image, of which the share s is shown, to those of the whole image:

    ĥ = h + b(s)ᵀ·offsets + (b(s)ᵀ·gains) h + (1 − s) h·mixing,    with b(s) = (1 − s)·(1, s, s²).

The classifier's last layer is linear, so the expected features give the expected logits. A whole image keeps its own.
"""

from dataclasses import dataclass

import numpy as np

from uace.stats.columns import Flags, Floats, Indices

_STRENGTHS = 10.0 ** np.arange(4, -3, -1)


def _basis(shown: Floats) -> Floats:
    return (1 - shown[:, None]) * shown[:, None] ** np.arange(3)


def coalitions(players: int, count: int, rng: np.random.Generator) -> Flags:
    """Sample coalitions, (count, players), that mask at least one player. Their sizes are uniformly distributed."""
    return rng.random((count, players)).argsort(axis=1) < rng.integers(players, size=(count, 1))


@dataclass(frozen=True)
class MaskedExamples:
    features: Floats
    """The features of the masked images, (rows, D)."""
    shown: Floats
    """The fraction of each image's regions that are visible, (rows,)."""
    lacking: Floats
    """The unmasked image's features minus `features`, which is the regression target."""

    def take(self, rows: Flags | Indices) -> "MaskedExamples":
        return MaskedExamples(self.features[rows], self.shown[rows], self.lacking[rows])


@dataclass(frozen=True)
class Surrogate:
    offsets: Floats
    gains: Floats
    mixing: Floats

    def correction(self, features: Floats, shown: Floats) -> Floats:
        """Return what to add to masked images' features to estimate the whole images' features, (rows, D)."""
        basis = _basis(shown)
        return basis @ self.offsets + (basis @ self.gains)[:, None] * features + basis[:, :1] * features @ self.mixing

    @classmethod
    def fit(cls, training: MaskedExamples, tuning: MaskedExamples, head_weight: Floats) -> "Surrogate":
        """Fit by least squares, choosing the ridge penalty on `mixing` that gives the best logits on `tuning`."""
        basis = _basis(training.shown)
        inverse = np.linalg.pinv(basis, rtol=1e-10)
        terms = [*(column[:, None] * training.features for column in basis.T), training.lacking]
        means = [inverse @ term for term in terms]
        *scaled, wanted = (term - basis @ mean for term, mean in zip(terms, means, strict=True))
        products = np.array([[np.vdot(one, other) for other in (*scaled, wanted)] for one in scaled])
        gains = np.linalg.lstsq(products[:, :-1], products[:, -1], rcond=1e-10)[0]
        d2, v = np.linalg.eigh(scaled[0].T @ scaled[0])
        projected = v.T @ (scaled[0].T @ (wanted - np.tensordot(gains, scaled, 1)))
        metric = head_weight.T @ head_weight

        def with_strength(strength: float) -> "Surrogate":
            mixing = v @ (projected / (d2 + strength * (d2.mean() or 1))[:, None])
            return cls(means[-1] - np.tensordot(gains, means[:-1], 1) - means[0] @ mixing, gains, mixing)

        def error(surrogate: "Surrogate") -> float:
            missed = surrogate.correction(tuning.features, tuning.shown) - tuning.lacking
            return float(np.vdot(missed @ metric, missed))

        return min(map(with_strength, _STRENGTHS), key=error)
