"""Ridge regression for every target and every strength from one decomposition."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def varies(columns: Floats) -> NDArray[np.bool_]:
    """Which columns of an (N, K) array change by more than a few float32 roundings."""
    high, low = columns.max(axis=0), columns.min(axis=0)
    return high - low > 1e-6 * np.maximum(np.abs(high), np.abs(low))


def centre(columns: Floats) -> Floats:
    """Subtract each column's mean. A constant column becomes exactly zero, not rounding noise."""
    centred: Floats = columns - columns.mean(axis=0)
    centred[:, ~varies(columns)] = 0
    return centred


def standardise(columns: Floats) -> Floats:
    """Mean 0 and variance 1. A constant column becomes zeros."""
    return centre(columns) / np.where(varies(columns), columns.std(axis=0), 1)


class Ridge:
    """The thin SVD X = U diag(d) Vᵀ of a centred (N, P) design, and what follows from it.

    It comes from the Gram matrix of the shorter side, which is several times faster than a direct
    SVD. That loses the directions with d² under 1e-14 of the largest, which no strength in use can see.
    Targets `y` are centred and (N, T); a strength `rho` is a number, or (T,) for one a target.
    """

    def __init__(self, design: Floats) -> None:
        tall = design.shape[0] >= design.shape[1]
        short_side = design if tall else design.T
        d2, vectors = np.linalg.eigh(short_side.T @ short_side)
        keep = d2 > 1e-14 * max(d2[-1], 0)
        self.d2: Floats = d2[keep]
        near = vectors[:, keep]
        far = short_side @ (near / np.sqrt(self.d2))
        self.u: Floats = far if tall else near
        self.v: Floats = near if tall else far
        # A column of zeros has no weight at all, rather than one of rounding noise with a sign.
        self.v[~design.any(axis=0)] = 0

    @cached_property
    def _u2(self) -> Floats:
        return self.u**2

    def shrinkage(self, rho: Floats | float) -> Floats:
        """d² / (d² + ρ), as (rank, T), or (rank, 1) for one strength."""
        return self.d2[:, None] / (self.d2[:, None] + rho)

    def loo_mse(self, y: Floats, strengths: Floats) -> Floats:
        """The exact leave-one-out mean squared error, (len(strengths), T).

        Residual i is divided by 1 − hᵢ, with hᵢ = 1/N + Σⱼ Uᵢⱼ² dⱼ²/(dⱼ² + ρ). The 1/N is the
        intercept's leverage: without it a left-out image still shapes the mean, and noise fits well.
        """
        n = len(y)
        projected = self.u.T @ y
        mse = np.empty((len(strengths), y.shape[1]))
        for row, rho in enumerate(strengths):
            shrinkage = self.shrinkage(rho)
            leverage = 1 / n + self._u2 @ shrinkage[:, 0]
            residual = self.u @ (shrinkage * projected)
            residual -= y
            mse[row] = (1 - leverage) ** -2 @ np.square(residual, out=residual) / n
        return mse

    def weights(self, projected: Floats, rho: Floats | float) -> Floats:
        """(XᵀX + ρI)⁻¹Xᵀy, (P, T), from `projected` = Uᵀy."""
        return self.v @ (self.shrinkage(rho) / np.sqrt(self.d2)[:, None] * projected)

    def inverse_diagonal(self, rho: Floats) -> Floats:
        """The diagonal of (XᵀX + ρI)⁻¹, (P, T). Directions that the data never span keep 1/ρ."""
        return (1 - self.v**2 @ self.shrinkage(rho)) / rho
