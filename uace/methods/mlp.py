"""An MLP with one hidden layer, from the top concepts to the target. DASP estimates its Shapley values."""

import numpy as np

from uace.contract.methods import NonlinearOptions
from uace.methods import nonlinear
from uace.methods.base import Estimate, Probe
from uace.methods.one_layer import train
from uace.shapley.networks import Mlp
from uace.stats.columns import Floats

UNITS = 32


def fit(x: Floats, y: Floats, rng: np.random.Generator) -> Mlp:
    return Mlp(*train(x, y, np.ones((x.shape[1], UNITS), bool), rng))


def estimate(probe: Probe, options: NonlinearOptions) -> Estimate:
    return nonlinear.estimate(probe, options.leading, fit)
