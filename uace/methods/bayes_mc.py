"""Bayesian ridge as in `bayes`, on concept values that are perturbed by their noise (the paper's Appendix G.2)."""

import numpy as np

from uace.contract.methods import BayesMcOptions
from uace.methods.base import Estimate, Probe, gaussian
from uace.methods.bayesian_ridge import bayesian_ridge
from uace.methods.fidelity import linear_fidelity
from uace.stats.columns import Floats, varies


def _perturbed(probe: Probe, samples: int) -> tuple[Floats, Floats]:
    """Return the posterior mean and variance, (L, K), pooled over fits to activations with uniform noise added."""
    rng = np.random.default_rng(probe.seed)
    m, s = probe.noisy.m, probe.noisy.s * varies(probe.similarities)
    # Each concept gets the same random draws wherever it is in the list.
    column = np.argsort(np.argsort(probe.similarities.std(axis=0)))
    first, second = np.zeros((2, probe.logits.shape[1], m.shape[1]))
    for _ in range(samples):
        mean, variance, _, _ = bayesian_ridge(m + s * rng.uniform(-1, 1, m.shape)[:, column], probe.targets)
        first += mean / samples
        second += (variance + mean**2) / samples
    return first, second - first**2


def estimate(probe: Probe, options: BayesMcOptions) -> Estimate:
    fidelity = linear_fidelity(probe, lambda fold: _perturbed(fold, options.samples)[0] * fold.noisy.alignment)
    return gaussian(*_perturbed(probe, options.samples), varies(probe.targets), fidelity)
