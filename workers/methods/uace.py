"""U-ACE: Bayesian regression of each logit on noisy concept activations (Equation 1)."""

from dataclasses import replace

import numpy as np

from uace.contract.methods import UaceOptions
from workers.methods import tuning
from workers.methods.base import Estimate, Flags, Groups, Indices, Probe, gaussian
from workers.methods.effect import effect_columns
from workers.methods.fidelity import linear_fidelity
from workers.methods.groups import near_synonyms, sum_by_group
from workers.methods.noise import estimate_noise
from workers.methods.ridge import Floats, Ridge, centre, standardise, varies
from workers.methods.sparsify import sparsify


class Posterior:
    """Σ⁻¹ = βCCᵀ + λ⁻¹diag(ε²) and μ = βΣCy, for all classes from one decomposition of Cᵀ/ε.

    A class outside `wanted`, or one that the tuning gives up on, has zero means and NaN elsewhere.
    """

    def __init__(self, probe: Probe, options: UaceOptions, wanted: Flags | bool = True) -> None:
        s = estimate_noise(probe, options.noise)
        self.epsilon = s.mean(axis=0)
        self.design = centre(probe.activations.m)
        self.ridge = Ridge(self.design / self.epsilon)
        y = centre(probe.targets)

        self.rho, self.beta = np.full((2, y.shape[1]), np.nan)
        live = varies(probe.targets) & wanted
        if self.ridge.d2.size and live.any():
            self.rho[live], self.beta[live] = self._tune(y[:, live], s, options, probe.seed)
        self.explained: Flags = np.isfinite(self.rho)
        whitened_mean = self.ridge.weights(self.ridge.u.T @ y, self.rho)
        self.mean: Floats = np.where(self.explained, whitened_mean, 0).T / self.epsilon

    def _tune(self, y: Floats, s: Floats, options: UaceOptions, seed: int) -> tuple[Floats, Floats]:
        if options.tuning == "cross_validated":
            return tuning.cross_validated(self.ridge, y)
        whitened_s = s / self.epsilon
        if options.tuning == "paper":
            return tuning.paper(self.ridge, y, whitened_s)
        from workers.methods.tuning_pyro import sampled  # Only this tuning pays for importing torch.

        return sampled(self.ridge, y, whitened_s, seed=seed)

    def variance(self) -> Floats:
        """The diagonal of each class's Σ, (L, K)."""
        return (self.ridge.inverse_diagonal(self.rho) / self.beta).T / self.epsilon**2

    def variance_of_sums(self, groups: list[Indices]) -> Floats:
        """aᵀΣa for each class, (L, G), where a marks a group's concepts."""
        prior = sum_by_group(self.epsilon[:, None] ** -2, groups)
        learnt = sum_by_group(self.ridge.v / self.epsilon[:, None], groups) ** 2 @ self.ridge.shrinkage(self.rho)
        return ((prior - learnt) / (self.rho * self.beta)).T


def estimate(probe: Probe, options: UaceOptions) -> Estimate:
    fidelity = linear_fidelity(probe, lambda fold: Posterior(fold, options).mean * fold.activations.alignment)
    # The tuning's own leave-one-out R² is optimistic (see `held_out`), so the honest one must pass too.
    wanted = fidelity.r2 >= tuning.MIN_R2 if options.tuning == "cross_validated" else True
    posterior = Posterior(probe, options, wanted)
    selected = sparsify(posterior.mean, posterior.design, probe.targets, options.kappa)
    effects = effect_columns(probe.similarities, probe.targets)
    return replace(
        gaussian(posterior.mean, posterior.variance(), posterior.explained, fidelity, selected=selected, **effects),
        hyperparameters={"lambda": 1 / (posterior.rho * posterior.beta), "beta": posterior.beta},
        groups=_groups(probe, posterior, options.group_correlation),
        noise=posterior.epsilon,
    )


def _groups(probe: Probe, posterior: Posterior, correlation: float) -> Groups | None:
    members = near_synonyms(probe.similarities, correlation)
    if not members:
        return None
    mean = sum_by_group(posterior.mean.T, members).T
    effects = effect_columns(sum_by_group(standardise(probe.similarities).T, members).T, probe.targets)
    return Groups(members, gaussian(mean, posterior.variance_of_sums(members), posterior.explained, None, **effects))
