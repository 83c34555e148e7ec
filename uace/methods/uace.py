"""U-ACE: Bayesian regression of each logit on noisy concept activations (Equation 1)."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from uace.contract.methods import UaceOptions
from uace.methods import tuning
from uace.methods.base import Estimate, Groups, Probe, gaussian
from uace.methods.fidelity import linear_fidelity
from uace.methods.groups import group_values, near_synonyms, sum_by_group
from uace.methods.noise import estimate_noise
from uace.methods.ridge import Ridge
from uace.methods.sparsify import sparsify
from uace.methods.threads import InTurn, side_by_side
from uace.stats.columns import Centred, Flags, Floats, Indices, centre, varies


class Posterior:
    """The posterior of the weights, Σ⁻¹ = βCCᵀ + λ⁻¹diag(ε²) and μ = βΣCy, for all classes.

    It comes from one decomposition of Cᵀ/ε. A class that is given up on has zero means and NaN elsewhere. With
    `mean_only`, β may be left as NaN.
    """

    def __init__(self, probe: Probe, options: UaceOptions, *, mean_only: bool = False) -> None:
        s = None if options.noise == "alignment" else estimate_noise(probe, options.noise)
        self.epsilon = probe.noisy.noise if s is None else s.mean(axis=0)
        self.design = Centred(probe.similarities, probe.noisy.alignment)
        self.ridge = Ridge(Centred(probe.similarities, probe.noisy.alignment / self.epsilon))
        y = centre(probe.targets)
        projected = self.ridge.project(y)

        self.rho, self.beta = np.full((2, y.shape[1]), np.nan)
        live = varies(probe.targets)
        if self.ridge.d2.size and live.any():
            targets = y[:, live], projected[:, live]
            self.rho[live], self.beta[live] = (
                tuning.cross_validated(self.ridge, *targets, with_beta=not mean_only)
                if options.tuning == "cross_validated"
                else self._tune_with_noise(probe, *targets, s, options)
            )
        self.explained: Flags = np.isfinite(self.rho)
        whitened_mean = self.ridge.weights(projected, self.rho)
        self.mean: Floats = np.where(self.explained, whitened_mean, 0).T / self.epsilon

    def give_up(self, classes: Flags) -> None:
        self.rho[classes], self.beta[classes], self.mean[classes], self.explained[classes] = np.nan, np.nan, 0, False

    def _tune_with_noise(
        self, probe: Probe, y: Floats, projected: Floats, s: Floats | None, options: UaceOptions
    ) -> tuple[Floats, Floats]:
        whitened_s = (probe.noisy.s if s is None else s) / self.epsilon
        if options.tuning == "paper":
            return tuning.paper(self.ridge, y, projected, whitened_s)
        from uace.methods.tuning_pyro import sampled  # Only this tuning pays for importing torch.

        return sampled(self.ridge, y, whitened_s, seed=probe.seed)

    def variance(self) -> Floats:
        """Return each weight's posterior variance, (L, K): the diagonal of each class's Σ."""
        return (self.ridge.inverse_diagonal(self.rho) / self.beta).T / self.epsilon**2

    def variance_of_sums(self, groups: list[Indices]) -> Floats:
        """Return the variance of each group's summed weights, (L, G): aᵀΣa, where a marks the group's concepts."""
        prior = sum_by_group(self.epsilon[:, None] ** -2, groups)
        learnt = sum_by_group(self.ridge.v / self.epsilon[:, None], groups) ** 2 @ self.ridge.shrinkage(self.rho)
        return ((prior - learnt) / (self.rho * self.beta)).T


def estimate(probe: Probe, options: UaceOptions) -> Estimate:
    def refit(fold: Probe) -> Floats:
        return Posterior(fold, options, mean_only=True).mean * fold.noisy.alignment

    uses_pyro = options.tuning == "pyro" or options.noise == "distribution_fit"  # Its state is global.
    with side_by_side() if probe.is_small and not uses_pyro else nullcontext(InTurn()) as pool:
        whole = pool.submit(Posterior, probe, options)
        fidelity = linear_fidelity(probe, refit, pool)
        posterior = whole.result()
        if options.tuning == "cross_validated":
            # The tuning's own leave-one-out R² is optimistic (see `held_out`), so the honest one must pass too.
            posterior.give_up(~(fidelity.r2 >= tuning.MIN_R2))
        weighed = posterior.mean, posterior.design, probe.targets, options.kappa
        selected = pool.submit(sparsify, *weighed, multi_label=probe.multi_label)
        groups = pool.submit(_groups, probe, posterior, options.group_correlation)
        found = gaussian(posterior.mean, posterior.variance(), posterior.explained, fidelity)
        with_effects = pool.submit(found.with_effects, probe.similarities, probe.targets)
    return replace(
        with_effects.result(),
        selected=selected.result(),
        hyperparameters={"lambda": 1 / (posterior.rho * posterior.beta), "beta": posterior.beta},
        groups=groups.result(),
        noise=posterior.epsilon,
    )


def _groups(probe: Probe, posterior: Posterior, correlation: float) -> Groups | None:
    members = near_synonyms(probe.similarities, correlation)
    if not members:
        return None
    mean = sum_by_group(posterior.mean.T, members).T
    joint = gaussian(mean, posterior.variance_of_sums(members), posterior.explained, None)
    return Groups(members, joint.with_effects(group_values(probe.similarities, members), probe.targets))
