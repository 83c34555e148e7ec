"""The examples that an explainer learns Shapley values from (Jethani et al., 2022), and the check on what it learnt.

They are `kernel`'s equations, but so few for each game that only a model of many games can solve them.
"""

from collections.abc import Sequence

import numpy as np

from uace.shapley import kernel
from uace.shapley.game import Game, Values
from uace.stats.columns import Floats

FEWEST_IMAGES, MOST_IMAGES = 30, 256
CHECKED_IMAGES = 4
PAIRS_A_GROUP = 4


def check_budget(players: int) -> int:
    """Return how many coalitions `kernel` gets for each image of the check."""
    return 2 * kernel.least_evaluations(players)


def equations(game: Game, groups: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return x, (rows, players), and y, (rows, T), such that the Shapley values minimise the expected ‖xφ − y‖².

    That holds among the φ with the right sum. A group is some coalitions of one size with their complements.
    Centring within it takes away the game's dependence on size alone.
    """
    n, sizes = game.players, np.arange(1, game.players)
    chances = (sizes * (n - sizes)) ** -0.5  # Half of the Shapley kernel is in the draw, and half in the weight.
    drawn = rng.choice(len(sizes), groups, p=chances / chances.sum())
    coalitions = rng.random((groups, PAIRS_A_GROUP, n)).argsort(axis=2) < sizes[drawn, None, None]
    flat = coalitions.reshape(-1, n)
    gaps = np.subtract(*np.split(game(np.vstack([flat, ~flat])), 2)).reshape(groups, PAIRS_A_GROUP, -1) / 2
    root = np.sqrt(chances[drawn] / chances.mean())[:, None, None]
    x, y = ((part - part.mean(axis=1, keepdims=True)) * root for part in (coalitions, gaps))
    return x.reshape(len(flat), n), y.reshape(len(flat), -1)


def nearness(maps: Floats, references: Sequence[Values]) -> tuple[float, float, float]:
    """Return the mean correlation of `maps`, (images, players), with the references, and each side's relative error.

    What is undefined is NaN.
    """
    truth = np.array([reference.values[:, 0] for reference in references])
    noise = np.array([reference.standard_errors for reference in references])
    each = [np.corrcoef(pair)[0, 1] for pair in zip(maps, truth, strict=True) if np.ptp(pair, axis=1).all()]
    size = np.linalg.norm(truth) or np.nan
    error, own_error = (float(np.linalg.norm(part) / size) for part in (maps - truth, noise))
    return float(np.mean(each or np.nan)), error, own_error
