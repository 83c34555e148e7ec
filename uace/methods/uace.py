"""U-ACE: Bayesian regression of each logit on noisy concept activations (Equation 1)."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from uace.contract.methods import UaceOptions
from uace.methods import tuning
from uace.methods.base import Estimate, Groups, Probe, gaussian
from uace.methods.fidelity import held_out
from uace.methods.groups import group_values, near_synonyms, sum_by_group
from uace.methods.noise import estimate_noise
from uace.methods.ridge import Ridge
from uace.methods.sparsify import sparsify
from uace.methods.threads import SerialExecutor, thread_pool
from uace.stats.columns import Centred, Flags, Floats, Indices, centre, varies
from uace.stats.effect import effects
from uace.stats.estimate import EffectEstimate


class Posterior:
    """The posterior of the weights, Σ⁻¹ = βCCᵀ + λ⁻¹diag(ε²) and μ = βΣCy, for all classes.

    C holds the concept activations, ε their noise and y the targets. λ is the prior variance and β the noise precision.
    The posterior comes from one decomposition of Cᵀ/ε. A class that cannot be explained has zero means and NaN
    elsewhere. With `only_predicts`, `mean` is not computed, and β may be left as NaN.
    """

    def __init__(self, probe: Probe, options: UaceOptions, *, only_predicts: bool = False) -> None:
        s = None if options.noise == "alignment" else estimate_noise(probe, options.noise)
        self.epsilon = probe.noisy.noise if s is None else s.mean(axis=0)
        self.design = Centred(probe.similarities, probe.noisy.alignment)
        self._whitened = Centred(probe.similarities, probe.noisy.alignment / self.epsilon)
        self.ridge = Ridge(self._whitened)
        y = centre(probe.targets)
        self._projected = self.ridge.project(y)

        self.rho, self.beta = np.full((2, y.shape[1]), np.nan)
        live = varies(probe.targets)
        if self.ridge.d2.size and live.any():
            targets = (y, self._projected) if live.all() else (y[:, live], self._projected[:, live])
            self.rho[live], self.beta[live] = (
                tuning.cross_validated(self.ridge, *targets, with_beta=not only_predicts)
                if options.tuning == "cross_validated"
                else self._tune_with_noise(probe, *targets, s, options)
            )
        self.explained: Flags = np.isfinite(self.rho)
        if not only_predicts:
            whitened_mean = np.where(self.explained, self.ridge.weights(self._projected, self.rho), 0)
            self.mean: Floats = np.divide(whitened_mean.T, self.epsilon, order="C")

    def predict(self, similarities: Floats) -> Floats:
        """Predict the centred targets, (M, L), of new images from their (M, K) similarities."""
        predicted = self.ridge.predict(self._whitened.applied_to(similarities), self._projected, self.rho)
        return np.where(self.explained, predicted, 0)

    def give_up(self, classes: Flags) -> None:
        self.rho[classes], self.beta[classes], self.mean[classes], self.explained[classes] = np.nan, np.nan, 0, False

    def _tune_with_noise(
        self, probe: Probe, y: Floats, projected: Floats, s: Floats | None, options: UaceOptions
    ) -> tuple[Floats, Floats]:
        whitened_s = (probe.noisy.s if s is None else s) / self.epsilon
        if options.tuning == "paper":
            return tuning.paper(self.ridge, y, projected, whitened_s)
        from uace.methods.tuning_pyro import sampled  # Imported late, because it imports torch.

        return sampled(self.ridge, y, whitened_s, seed=probe.seed)

    def variance(self) -> Floats:
        """Return each weight's posterior variance, (L, K): the diagonal of each class's Σ."""
        return np.divide((self.ridge.inverse_diagonal(self.rho) / self.beta).T, self.epsilon**2, order="C")

    def variance_of_sums(self, groups: list[Indices]) -> Floats:
        """Return the variance of each group's summed weights, (L, G): aᵀΣa, where a marks the group's concepts."""
        prior = sum_by_group(self.epsilon[:, None] ** -2, groups)
        learnt = sum_by_group(self.ridge.v / self.epsilon[:, None], groups) ** 2 @ self.ridge.shrinkage(self.rho)
        return ((prior - learnt) / (self.rho * self.beta)).T


def estimate(probe: Probe, options: UaceOptions) -> Estimate:
    def fit() -> tuple[Posterior, Floats]:
        posterior = Posterior(probe, options)
        return posterior, posterior.variance()

    def refit(training: Probe, test: Probe) -> Floats:
        fold = Posterior(training, options, only_predicts=True)
        return fold.predict(test.similarities) + training.targets.mean(axis=0)

    every_image = probe.drawn_from or probe  # The effects' intervals allow for clusters, so they can use all images.
    # Pyro's state is global, so it cannot run in threads.
    uses_pyro = options.tuning == "pyro" or options.noise == "distribution_fit"
    with thread_pool() if probe.is_small and not uses_pyro else nullcontext(SerialExecutor()) as pool:
        whole = pool.submit(fit)
        slopes = pool.submit(effects, every_image.similarities, every_image.targets, every_image.clusters)
        synonyms = pool.submit(_synonyms, every_image, options.group_correlation)
        fidelity = held_out(probe, refit, pool)
        posterior, variance = whole.result()
        if options.tuning == "cross_validated":
            # The tuning's leave-one-out R² is optimistic (see `held_out`), so the held-out R² must pass too.
            posterior.give_up(~(fidelity.r2 >= tuning.MIN_R2))
        weighed = posterior.mean, posterior.design, probe.targets, options.kappa
        selected = pool.submit(sparsify, *weighed, multi_label=probe.multi_label)
        found = gaussian(posterior.mean, variance, posterior.explained, fidelity).with_effects(slopes.result())
        groups = _groups(posterior, *grouped) if (grouped := synonyms.result()) else None
    return replace(
        found,
        selected=selected.result(),
        hyperparameters={"lambda": 1 / (posterior.rho * posterior.beta), "beta": posterior.beta},
        groups=groups,
        noise=posterior.epsilon,
    )


def _synonyms(probe: Probe, correlation: float) -> tuple[list[Indices], EffectEstimate] | None:
    """Return the groups of near-synonyms and each group's effects, or None if there are no groups."""
    members = near_synonyms(probe.similarities, correlation)
    if not members:
        return None
    return members, effects(group_values(probe.similarities, members), probe.targets, probe.clusters)


def _groups(posterior: Posterior, members: list[Indices], slopes: EffectEstimate) -> Groups:
    mean = sum_by_group(posterior.mean.T, members).T
    joint = gaussian(mean, posterior.variance_of_sums(members), posterior.explained, None)
    return Groups(members, joint.with_effects(slopes))
