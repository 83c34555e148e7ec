"""U-ACE: Bayesian regression of each logit on noisy concept activations (Equation 1)."""

import numpy as np

from uace.contract.options import UaceOptions
from workers.methods import tuning
from workers.methods.base import Estimate, Flags, Probe
from workers.methods.fidelity import linear_fidelity
from workers.methods.ridge import Floats, Ridge, centre, varies
from workers.methods.sparsify import sparsify


class Posterior:
    """Σ⁻¹ = βCCᵀ + λ⁻¹diag(ε²) and μ = βΣCy, for all classes from one decomposition of Cᵀ/ε.

    A class outside `wanted`, or one that the tuning gives up on, has zero means and NaN elsewhere.
    """

    def __init__(self, probe: Probe, options: UaceOptions, wanted: Flags | bool = True) -> None:
        self.epsilon = probe.activations.noise
        self.design = centre(probe.activations.m)
        self.ridge = Ridge(self.design / self.epsilon)
        y = centre(probe.targets)

        self.rho, self.beta = np.full((2, y.shape[1]), np.nan)
        live = varies(probe.targets) & wanted
        if self.ridge.d2.size and live.any():
            self.rho[live], self.beta[live] = self._tune(probe, y[:, live], options)
        self.explained: Flags = np.isfinite(self.rho)
        whitened_mean = self.ridge.weights(self.ridge.u.T @ y, self.rho)
        self.mean: Floats = np.where(self.explained, whitened_mean, 0).T / self.epsilon

    def _tune(self, probe: Probe, y: Floats, options: UaceOptions) -> tuple[Floats, Floats]:
        if options.tuning == "cross_validated":
            return tuning.cross_validated(self.ridge, y)
        whitened_s = probe.activations.s / self.epsilon
        if options.tuning == "paper":
            return tuning.paper(self.ridge, y, whitened_s)
        from workers.methods.tuning_pyro import sampled  # Only this tuning pays for importing torch.

        return sampled(self.ridge, y, whitened_s, seed=probe.seed)

    def variance(self) -> Floats:
        """The diagonal of each class's Σ, (L, K)."""
        return (self.ridge.inverse_diagonal(self.rho) / self.beta).T / self.epsilon**2


def estimate(probe: Probe, options: UaceOptions) -> Estimate:
    fidelity = linear_fidelity(probe, lambda fold: Posterior(fold, options).mean * fold.activations.alignment)
    # The tuning's own leave-one-out R² is optimistic (see `held_out`), so the honest one must pass too.
    wanted = fidelity.r2 >= tuning.MIN_R2 if options.tuning == "cross_validated" else True
    posterior = Posterior(probe, options, wanted)
    return Estimate(
        mean=posterior.mean,
        variance=posterior.variance(),
        selected=sparsify(posterior.mean, posterior.design, probe.targets, options.kappa),
        explained=posterior.explained,
        fidelity=fidelity,
        hyperparameters={"lambda": 1 / (posterior.rho * posterior.beta), "beta": posterior.beta},
    )
