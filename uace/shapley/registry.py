"""The Shapley estimators by name, and the minimum number of evaluations that each needs."""

import numpy as np

from uace.contract.attributions import AttributionOptions
from uace.shapley import exact, hierarchical, kernel, local, permutation
from uace.shapley.game import Game, Values


def least_evaluations(options: AttributionOptions) -> int:
    players = options.grid[0] * options.grid[1]
    match options.method:
        case "exact":
            return 2**players
        case "permutation":
            return permutation.least_evaluations(players)
        case "kernel":
            return kernel.least_evaluations(players)
        case "hierarchical":
            return hierarchical.least_evaluations(options.grid)
        case "l_shapley" | "c_shapley":
            return local.least_evaluations(options.grid, options.radius, connected=options.method == "c_shapley")
    return 2  # A one-pass method evaluates only the full and the empty coalition.


def estimate(game: Game, options: AttributionOptions, evaluations: int, rng: np.random.Generator) -> Values:
    """Estimate the Shapley values, (players, outputs), by the method that `options` names."""
    match options.method:
        case "exact":
            return exact.exact(game)
        case "permutation":
            return permutation.permutation(game, budget=evaluations, tolerance=options.tolerance, rng=rng)
        case "kernel":
            return kernel.kernel(game, budget=evaluations, tolerance=options.tolerance, rng=rng)
        case "hierarchical":
            return hierarchical.hierarchical(game, options.grid)
        case "l_shapley" | "c_shapley":
            return local.local(game, options.grid, radius=options.radius, connected=options.method == "c_shapley")
    raise ValueError(f"`{options.method}` needs the network itself, not only its game")
