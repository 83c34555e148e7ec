"""Ridge regression whose prior variance and noise precision maximise the evidence (marginal likelihood)."""

import numpy as np

from uace.methods.ridge import Ridge
from uace.stats.columns import Centred, Floats, centre

_HYPERPRIOR = 1e-6
_MOST_ITERATIONS = 300


def bayesian_ridge(design: Floats, targets: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Return posterior means and variances, (L, K), and the prior variance λ and noise precision β, (L,).

    `design` is (N, K) and `targets` (N, L). MacKay's updates maximise the evidence, as in scikit-learn's BayesianRidge,
    but for all classes from one decomposition. `gamma` is the effective number of parameters.
    """
    ridge, y = Ridge(Centred(design)), centre(targets)
    projected, total = ridge.project(y), (y**2).sum(axis=0)
    beta = 1 / (y.var(axis=0) + np.finfo(float).eps)
    lam = np.ones(y.shape[1])
    for _ in range(_MOST_ITERATIONS):
        rho = 1 / (lam * beta)
        shrinkage = ridge.shrinkage(rho)
        gamma = shrinkage.sum(axis=0)
        squared_weights = ((shrinkage * projected) ** 2 / ridge.d2[:, None]).sum(axis=0)
        squared_error = np.maximum(total - (shrinkage * (2 - shrinkage) * projected**2).sum(axis=0), 0)
        lam = (squared_weights + 2 * _HYPERPRIOR) / (gamma + 2 * _HYPERPRIOR)
        beta = (len(y) - gamma + 2 * _HYPERPRIOR) / (squared_error + 2 * _HYPERPRIOR)
        if np.allclose(rho * lam * beta, 1, rtol=1e-8, atol=0):
            break
    rho = 1 / (lam * beta)
    return ridge.weights(projected, rho).T, (ridge.inverse_diagonal(rho) / beta).T, lam, beta
