"""Ridge regression for every target and every strength from one decomposition."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from uace.stats.columns import Floats, Matrix, blocks, gram, root_mean_square

# Residuals at neighbouring strengths are nearly collinear, so the search drops singular values below this.
_SEARCH_TOLERANCE = 1e-4
_NUMBERS_IN_CACHE = 400_000
_BAND_RATIO = 10


class Ridge:
    """The thin SVD X = U diag(d) Vᵀ of a centred (N, P) design, and the ridge quantities computed from it.

    The SVD comes from the smaller Gram matrix, which is several times faster than a direct SVD. That loses the
    directions with d² under 1e-14 of the largest, which are negligible at every strength in use. When N ≥ P, no array
    with N rows is stored. Targets `y` are centred and (N, T). A strength `rho` is a number, or (T,) with one for each
    target.
    """

    def __init__(self, design: Matrix) -> None:
        self._design, self._tall = design, design.shape[0] >= design.shape[1]
        product = gram(design if self._tall else design[:].T)
        d2, vectors = np.linalg.eigh(product)
        keep = d2 > 1e-14 * max(d2[-1], 0)
        self.d2: Floats = d2[keep]
        self._near, self._nonzero = vectors[:, keep], product.diagonal() > 0
        self._to_far = self._near / np.sqrt(self.d2)
        self._unspanned = vectors[:, ~keep]

    @cached_property
    def v(self) -> Floats:
        """The right singular vectors V, (P, rank)."""
        if not self._tall:
            return self._design[:].T @ self._to_far
        # Give an all-zero column a weight of exactly zero, not rounding noise.
        return self._near * self._nonzero[:, None]

    def u(self, rows: slice = slice(None)) -> Floats:
        """Return the given rows of the left singular vectors U, (N, rank)."""
        return self._design[rows] @ self._to_far if self._tall else self._near[rows]

    def project(self, y: Matrix) -> Floats:
        """Return Uᵀy, (rank, T): the targets' coordinates in the span of the design."""
        return self._to_far.T @ gram(self._design, y) if self._tall else self._near.T @ y[:]

    def expand(self, coordinates: Floats, rows: slice) -> Floats:
        """Return the given rows of U @ coordinates, for coordinates of shape (rank, T)."""
        return self._design[rows] @ (self._to_far @ coordinates) if self._tall else self._near[rows] @ coordinates

    def outside(self, y: Matrix, projected: Floats, rows: slice, u: Floats) -> Floats:
        """Return the given rows of y − UUᵀy, the part of y outside the design's span. `u` is the same rows of U.

        For a wide design, that part usually has just one direction: the constant vector.
        """
        if self._tall:
            return y[rows] - u @ projected
        return self._unspanned[rows] @ gram(self._unspanned, y)

    def shrinkage(self, rho: Floats | float) -> Floats:
        """Return each direction's shrinkage d² / (d² + ρ), as (rank, T), or (rank, 1) for one strength."""
        return self.d2[:, None] / (self.d2[:, None] + rho)

    def weights(self, projected: Floats, rho: Floats | float) -> Floats:
        """Return the ridge weights (XᵀX + ρI)⁻¹Xᵀy, (P, T), from `projected` = Uᵀy."""
        return self.v @ self._along_v(projected, rho)

    def predict(self, x: Floats, projected: Floats, rho: Floats | float) -> Floats:
        """Return x @ weights, (M, T), for (M, P) new rows. With many targets, the weights are never formed."""
        v = [self.v] if self._tall else [self._design[:].T, self._to_far]
        return np.linalg.multi_dot([x, *v, self._along_v(projected, rho)])

    def _along_v(self, projected: Floats, rho: Floats | float) -> Floats:
        return np.sqrt(self.d2)[:, None] / (self.d2[:, None] + rho) * projected

    def inverse_diagonal(self, rho: Floats) -> Floats:
        """Return the diagonal of (XᵀX + ρI)⁻¹, (P, T). Directions that the data never span keep 1/ρ."""
        return (1 - self.v**2 @ self.shrinkage(rho)) / rho


class LeaveOneOut:
    """Leave-one-out mean squared errors: approximate for all strengths (`survey`), and exact for the chosen one.

    Residual i is divided by 1 − hᵢ, with hᵢ = 1/N + Σⱼ Uᵢⱼ² dⱼ²/(dⱼ² + ρ). The 1/N is the intercept's leverage. Without
    it, a left-out image would still affect the mean, and pure noise would seem to fit well.
    """

    survey: Floats
    """Each target's error at each strength, (strengths, T), to about five digits."""

    def __init__(self, ridge: Ridge, y: Matrix, strengths: Floats, projected: Floats | None = None) -> None:
        self._ridge = ridge
        self._y = y
        self._projected = ridge.project(y) if projected is None else projected
        self._shrinkage = ridge.shrinkage(strengths)
        self._inflation = np.empty((len(y), len(strengths)))
        self.survey = self._survey(strengths / (ridge.d2[:, None] + strengths))

    def _survey(self, unfitted: Floats) -> Floats:
        """Return each target's error at each strength, (strengths, T), from `unfitted` = ρ/(d² + ρ).

        The residual is (y − UUᵀy) + U (ρ/(d² + ρ) ∘ Uᵀy). Its terms do not cancel, so float32 will do.

        Over a narrow band of d², the factors ρ/(d² + ρ) of 49 strengths have a rank of about 6. So the large
        product is taken for a basis of them in each band, and each strength is a mixture of the results.
        Each band's basis is accurate relative to its own factors: those of an outlying image's direction are tiny,
        but so is the 1 − hᵢ that divides them.

        The error is a quadratic form in Uᵀy, and most of what the bases miss lies on its diagonal. That part
        takes no large product, so it is added back.
        """
        (n, targets), strengths = self._y.shape, unfitted.shape[1]
        bands = _bands(self._ridge.d2)
        bases, mixtures = zip(*(_low_rank(unfitted[band]) for band in bands), strict=True)
        mixture = np.vstack([*mixtures, np.ones(strengths)]).T.astype(np.float32)
        mixed = np.vstack([basis.T @ shares for basis, shares in zip(bases, mixtures, strict=True)])
        starts = np.cumsum([0, *map(len, bases)])
        unit = root_mean_square(self._y)
        unit[unit == 0] = 1
        projected = (self._projected / unit).astype(np.float32)

        total = np.zeros((strengths, targets))
        diagonal = np.zeros_like(unfitted)
        for rows in blocks(n):
            u = self._ridge.u(rows)
            self._inflation[rows] = (1 - 1 / n - (squares := u**2) @ self._shrinkage) ** -2
            diagonal += squares.T @ self._inflation[rows]
            inflation = self._inflation[rows].T.astype(np.float32)
            outside = self._ridge.outside(self._y, self._projected, rows, u) / unit
            single = u.astype(np.float32, order="C")
            for some in blocks(len(u), max(1, _NUMBERS_IN_CACHE // (strengths * targets))):
                parts = np.empty((starts[-1] + 1, *outside[some].shape), np.float32)
                for band, basis, (start, end) in zip(bands, bases, pairwise(starts), strict=True):
                    stacked = (basis[:, None] * single[some, band]).reshape(-1, basis.shape[1])
                    np.matmul(stacked, projected[band], out=parts[start:end].reshape(-1, targets))
                parts[-1] = outside[some]
                residuals = (mixture @ parts.reshape(len(parts), -1)).reshape(strengths, -1, targets)
                total += (inflation[:, None, some] @ np.square(residuals, out=residuals))[:, 0]
        missed = (diagonal * (unfitted**2 - mixed**2)).T @ self._projected**2
        return (total * unit**2 + missed) / n

    def exact(self, chosen: NDArray[np.intp]) -> Floats:
        """Return each target's exact error, (T,), at the strength whose index it has in `chosen`."""
        fitted = self._shrinkage[:, chosen] * self._projected
        total = np.zeros(len(chosen))
        for rows in blocks(len(self._y)):
            residual = self._y[rows] - self._ridge.expand(fitted, rows)
            total += np.einsum("ij,ij,ij->j", residual, residual, self._inflation[rows][:, chosen])
        return total / len(self._y)


def _bands(d2: Floats) -> list[slice]:
    """Split ascending d² into runs, in each of which the largest is under `_BAND_RATIO` times the smallest."""
    _, starts = np.unique(np.floor(np.emath.logn(_BAND_RATIO, d2 / d2[0])), return_index=True)
    return [slice(start, end) for start, end in pairwise([*starts, len(d2)])]


def _low_rank(factors: Floats) -> tuple[NDArray[np.float32], Floats]:
    """Return a truncated SVD of `factors` as (basis, mixture), such that basisᵀ @ mixture is nearly `factors`."""
    size = np.linalg.norm(factors, axis=0)
    basis, values, mixture = np.linalg.svd(factors / size, full_matrices=False)
    kept = values > _SEARCH_TOLERANCE
    return basis.T[kept].astype(np.float32), values[kept, None] * mixture[kept] * size
