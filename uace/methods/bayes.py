"""Appendix G.2: Bayesian ridge on U-ACE's activations, with one prior variance for all concepts."""

from dataclasses import replace

import numpy as np

from uace.contract.methods import BayesMcOptions, BayesOptions
from uace.methods.base import Estimate, Probe, gaussian
from uace.methods.fidelity import linear_fidelity
from uace.methods.ridge import Ridge
from uace.stats.columns import Centred, Floats, centre, varies

_HYPERPRIOR = 1e-6
_MOST_ITERATIONS = 300


def bayesian_ridge(design: Floats, targets: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Posterior means and variances, (L, K), and the prior variance λ and noise precision β, (L,).

    MacKay's updates maximise the evidence, as in scikit-learn's BayesianRidge, but for all classes
    from one decomposition. γ is the effective number of parameters.
    """
    ridge, y = Ridge(Centred(design)), centre(targets)
    projected, total = ridge.project(y), (y**2).sum(axis=0)
    beta, lam = 1 / (y.var(axis=0) + np.finfo(float).eps), np.ones(y.shape[1])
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


def plain(probe: Probe, options: BayesOptions) -> Estimate:
    def fit(fold: Probe) -> Floats:
        return bayesian_ridge(fold.noisy.m, fold.targets)[0] * fold.noisy.alignment

    mean, variance, lam, beta = bayesian_ridge(probe.noisy.m, probe.targets)
    explained = varies(probe.targets)
    tuned = {"lambda": np.where(explained, lam, np.nan), "beta": np.where(explained, beta, np.nan)}
    return replace(gaussian(mean, variance, explained, linear_fidelity(probe, fit)), hyperparameters=tuned)


def _perturbed(probe: Probe, samples: int) -> tuple[Floats, Floats]:
    """The mean and variance of the mixture of posteriors, over inputs drawn uniformly from m ± s."""
    rng = np.random.default_rng(probe.seed)
    m, s = probe.noisy.m, probe.noisy.s * varies(probe.similarities)
    column = np.argsort(np.argsort(probe.similarities.std(axis=0)))  # A concept's draws, wherever it is listed.
    first, second = np.zeros((2, probe.logits.shape[1], m.shape[1]))
    for _ in range(samples):
        mean, variance, _, _ = bayesian_ridge(m + s * rng.uniform(-1, 1, m.shape)[:, column], probe.targets)
        first += mean / samples
        second += (variance + mean**2) / samples
    return first, second - first**2


def monte_carlo(probe: Probe, options: BayesMcOptions) -> Estimate:
    fidelity = linear_fidelity(probe, lambda fold: _perturbed(fold, options.samples)[0] * fold.noisy.alignment)
    return gaussian(*_perturbed(probe, options.samples), varies(probe.targets), fidelity)
