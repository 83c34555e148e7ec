"""Shapley values as each player's mean marginal contribution over random permutations."""

import numpy as np
from scipy.special import stdtrit

from uace.contract.report import Z95
from uace.shapley.game import Game, Values, growing
from uace.stats.columns import Floats

# Fewer would leave the standard errors too rough to act on.
_FEWEST_PAIRS = 16


def least_evaluations(players: int) -> int:
    return 2 + _FEWEST_PAIRS * 2 * (players - 1)


def _contributions(game: Game, order: np.typing.NDArray[np.intp]) -> Floats:
    places = np.argsort(order)
    return np.diff(game(places < np.arange(game.players + 1)[:, None]), axis=0)[places]


def permutation(game: Game, *, budget: int, tolerance: float, rng: np.random.Generator) -> Values:
    """Estimate the Shapley values, (players, outputs), from random orders of the players.

    Each order is paired with its reverse, which makes the estimate exact for pairwise interactions.
    """
    samples: list[Floats] = []
    for pairs in growing(2 * _FEWEST_PAIRS, (budget - 2) // (2 * (game.players - 1)), tolerance):
        while len(samples) < pairs:
            order = rng.permutation(game.players)
            samples.append((_contributions(game, order) + _contributions(game, order[::-1])) / 2)
        # Widen the errors by Student's t, so that ±1.96 standard errors is a 95% interval.
        errors = np.std(samples, axis=0, ddof=1) / np.sqrt(pairs) * stdtrit(pairs - 1, 0.975) / Z95
        if tolerance and (found := Values(np.mean(samples, axis=0), errors, "tolerance")).is_within(tolerance):
            return found
    return Values(np.mean(samples, axis=0), errors, "budget")
