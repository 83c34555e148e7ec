"""Tests of interaction: whether a target depends on the product of two columns, beyond an additive model."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from uace.stats.columns import Floats, standardise

_KNOTS = (0.25, 0.5, 0.75)


def product_p_values(x: Floats, y: Floats, pairs: Sequence[tuple[int, int]]) -> Floats:
    """Test each pair of the (N, K) columns, controlling for the other pairs and a linear spline in each column.

    The standard error is the larger of the classical one and HC3, which allows for heteroscedasticity.
    """
    z = standardise(x)
    curves = [np.ones((len(z), 1)), z, *(np.maximum(z - knot, 0) for knot in np.quantile(z, _KNOTS, axis=0))]
    products = np.prod(z[:, pairs], axis=2)
    p_values = np.ones(len(pairs))
    for at, product in enumerate(products.T):
        u, sizes, _ = np.linalg.svd(np.hstack([*curves, np.delete(products, at, axis=1)]), full_matrices=False)
        u = u[:, sizes > 1e-9 * sizes[0]]
        own, left = (column - u @ (column @ u) for column in (product, y))
        spread = own @ own
        freedom = len(y) - u.shape[1] - 1
        if freedom > 0 and spread > 1e-9 * len(y):
            residual = left - own * (slope := own @ left / spread)
            unexplained = np.maximum(1 - np.sum(u**2, axis=1) - own**2 / spread, 1e-9)
            robust = np.sum((own * residual / unexplained) ** 2) / spread
            variance = max(robust, residual @ residual / freedom, 1e-12 * y.var()) / spread
            p_values[at] = 2 * stdtr(freedom, -abs(slope) / np.sqrt(variance))
    return p_values
