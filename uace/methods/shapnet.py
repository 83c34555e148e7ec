"""A shallow Shapley network, with a few units for each pair of leading concepts. Its values are exact."""

from itertools import combinations

import numpy as np

from uace.contract.methods import NonlinearOptions
from uace.methods import nonlinear
from uace.methods.base import Estimate, Probe
from uace.methods.one_layer import train
from uace.shapley.networks import ShapNet
from uace.stats.columns import Floats

UNITS_A_PAIR = 6


def fit(x: Floats, y: Floats, rng: np.random.Generator) -> ShapNet:
    players = np.arange(x.shape[1])
    wiring = np.column_stack([np.isin(players, pair) for pair in combinations(players, min(2, len(players)))])
    return ShapNet(*train(x, y, wiring.repeat(UNITS_A_PAIR, axis=1), rng))


def estimate(probe: Probe, options: NonlinearOptions) -> Estimate:
    return nonlinear.estimate(probe, options.leading, fit)
