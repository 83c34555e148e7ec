"""U-ACE: Bayesian regression of each logit on noisy concept activations (Equation 1)."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from uace.contract.methods import UaceOptions
from uace.methods import tuning
from uace.methods.base import Estimate, Probe, gaussian
from uace.methods.drivers import CredibleSet, find_drivers
from uace.methods.fidelity import held_out
from uace.methods.noise import estimate_noise
from uace.methods.ridge import Ridge
from uace.methods.sparsify import sparsify
from uace.methods.threads import SerialExecutor, thread_pool
from uace.stats.columns import Centred, Flags, Floats, centre, root_mean_square, varies
from uace.stats.effect import effects

# The share of a similarity's variance that counts as the encoder's noise. Without a penalty of that size, a fit can
# build a class out of the tiny difference between two wordings of one concept.
ENCODER_NOISE = 0.1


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
                tuning.cross_validated(
                    self.ridge, *targets, floor=self._noise_floor(probe), with_beta=not only_predicts
                )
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

    def _noise_floor(self, probe: Probe) -> float:
        """Return the least ρ at which every concept's penalty covers the encoder's own noise. Annotations have none."""
        return 0 if probe.annotated else ENCODER_NOISE * len(probe) * root_mean_square(self._whitened).max() ** 2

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
        fidelity = held_out(probe, refit, pool)
        posterior, variance = whole.result()
        if options.tuning == "cross_validated":
            # The tuning's leave-one-out R² is optimistic (see `held_out`), so the held-out R² must pass too.
            posterior.give_up(~(fidelity.r2 >= tuning.MIN_R2))
        weighed = posterior.mean, posterior.design, probe.targets, options.kappa
        selected = pool.submit(sparsify, *weighed, multi_label=probe.multi_label)
        found = gaussian(posterior.mean, variance, posterior.explained, fidelity).with_effects(slopes.result())
        drivers = _drivers(probe, posterior)
    return replace(
        found,
        selected=selected.result(),
        hyperparameters={"lambda": 1 / (posterior.rho * posterior.beta), "beta": posterior.beta},
        drivers=drivers,
        noise=posterior.epsilon,
    )


def _drivers(probe: Probe, posterior: Posterior) -> dict[int, list[CredibleSet]]:
    """Find the drivers of each reported class. A class that the concepts do not explain has none."""
    reported = list(probe.reported or range(len(posterior.explained)))
    found: dict[int, list[CredibleSet]] = {index: [] for index in reported}
    if classes := [index for index in reported if posterior.explained[index]]:
        allowed = np.full(posterior.mean.shape, True) if probe.beats_decoys is None else probe.beats_decoys
        trust = probe.noisy.alignment / posterior.epsilon
        sets = find_drivers(probe.similarities, probe.targets[:, classes], trust, allowed[classes])
        found |= zip(classes, sets, strict=True)
    return found
