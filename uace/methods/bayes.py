"""Bayesian ridge on U-ACE's concept values, with one prior variance for all concepts (the paper's Appendix G.2)."""

from dataclasses import replace

import numpy as np

from uace.contract.methods import BayesOptions
from uace.methods.base import Estimate, Probe, gaussian
from uace.methods.bayesian_ridge import bayesian_ridge
from uace.methods.fidelity import linear_fidelity
from uace.stats.columns import Floats, varies


def estimate(probe: Probe, options: BayesOptions) -> Estimate:
    def fit(fold: Probe) -> Floats:
        return bayesian_ridge(fold.noisy.m, fold.targets)[0] * fold.noisy.alignment

    mean, variance, lam, beta = bayesian_ridge(probe.noisy.m, probe.targets)
    explained = varies(probe.targets)
    tuned = {"lambda": np.where(explained, lam, np.nan), "beta": np.where(explained, beta, np.nan)}
    return replace(gaussian(mean, variance, explained, linear_fidelity(probe, fit)), hyperparameters=tuned)
