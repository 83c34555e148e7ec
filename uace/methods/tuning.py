"""Choosing U-ACE's prior variance λ and noise precision β for each class.

The posterior mean depends on them only through ρ = 1/(λβ): it is the ridge regression of the targets y on Cᵀ/ε with
strength ρ, where C holds the concept activations and ε their noise. So each tuning returns ρ and β, both (L,), and NaN
for a class that it cannot explain. `projected` is Uᵀy, from `Ridge.project`.
"""

import numpy as np

from uace.methods.ridge import LeaveOneOut, Ridge
from uace.stats.columns import Floats

MIN_R2 = 0.02
SHARE_OF_BEST_R2 = 0.9


def cross_validated(
    ridge: Ridge, y: Floats, projected: Floats, *, floor: float, with_beta: bool
) -> tuple[Floats, Floats]:
    """Return ρ and β, both (L,), for the strongest prior that keeps nine tenths of the best leave-one-out R².

    `y` is (N, L), and no ρ is below `floor`. β is 1 over that prior's leave-one-out MSE, or NaN unless
    `with_beta`.
    """
    strengths = np.unique(np.maximum(ridge.d2.sum() * np.logspace(2, -6, 49), floor))[::-1]
    errors = LeaveOneOut(ridge, y, strengths, projected)
    r2 = 1 - errors.survey / y.var(axis=0)
    best = r2.max(axis=0)
    chosen = (r2 >= SHARE_OF_BEST_R2 * best).argmax(axis=0)
    rho = np.where(best >= MIN_R2, strengths[chosen], np.nan)
    return rho, np.where(best >= MIN_R2, 1 / errors.exact(chosen) if with_beta else np.nan, np.nan)


def paper(ridge: Ridge, y: Floats, projected: Floats, whitened_s: Floats) -> tuple[Floats, Floats]:
    """Return ρ and β, both (L,), by Appendix B in closed form. `y` is (N, L), and `whitened_s` is s/ε, (N, K).

    Each activation has uniform noise on ±s, of variance s²/3. So with weights μ, the expected squared error of the
    objective is R(ρ) = ‖y − Cᵀμ‖² + Σₖ μₖ² Σᵢ sᵢₖ²/3. ρ minimises it and β = N/R. (Appendix B's β is an inverse
    deviation; Equation 1's, returned here, is a precision.)
    """
    from scipy.optimize import elementwise  # Imported late, because the default tuning does not need it.

    penalty = (whitened_s**2).sum(axis=0) / 3

    def change_in_r(log_rho: Floats, columns: Floats) -> Floats:
        """Return the expected error R(ρ) minus ‖y‖², which stays precise even when the fit explains little."""
        rho, p = np.exp(log_rho), projected[:, columns.astype(int)]
        shrinkage = ridge.shrinkage(rho)
        return penalty @ ridge.weights(p, rho) ** 2 - (shrinkage * (2 - shrinkage) * p**2).sum(0)

    columns = np.arange(y.shape[1], dtype=float)
    # If all penalties were equal, the minimum would be at that value. So search near their range.
    grid = np.linspace(np.log(penalty.min()) - 3, np.log(penalty.max()) + 3, 13)
    on_grid = np.array([change_in_r(np.full(len(columns), point), columns) for point in grid])
    middle = on_grid[1:-1].argmin(axis=0) + 1
    found = elementwise.find_minimum(change_in_r, (grid[middle - 1], grid[middle], grid[middle + 1]), args=(columns,))
    log_rho = np.where(found.success, found.x, grid[on_grid.argmin(axis=0)])
    return np.exp(log_rho), len(y) / ((y**2).sum(axis=0) + change_in_r(log_rho, columns))
