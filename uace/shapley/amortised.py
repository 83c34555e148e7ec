"""Training targets for an amortised Shapley explainer (Jethani et al., 2022), and its evaluation.

The targets are KernelSHAP's regression equations. Each game contributes too few of them to be solved alone, so the
explainer must generalise across games.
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
    """Return how many coalitions KernelSHAP may evaluate for each image on which the explainer is checked."""
    return 2 * kernel.least_evaluations(players)


def equations(game: Game, groups: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return x, (rows, players), and y, (rows, outputs), so that the Shapley values φ minimise the mean ‖xφ − y‖².

    The minimum is over the φ that sum to v(all) − v(none). A group is a few coalitions of one size with their
    complements. Centring within a group removes the game's dependence on coalition size alone.
    """
    n, sizes = game.players, np.arange(1, game.players)
    # The Shapley kernel's square root is used twice: in sampling and as a weight.
    chances = (sizes * (n - sizes)) ** -0.5
    drawn = rng.choice(len(sizes), groups, p=chances / chances.sum())
    coalitions = rng.random((groups, PAIRS_A_GROUP, n)).argsort(axis=2) < sizes[drawn, None, None]
    flat = coalitions.reshape(-1, n)
    gaps = np.subtract(*np.split(game(np.vstack([flat, ~flat])), 2)).reshape(groups, PAIRS_A_GROUP, -1) / 2
    root = np.sqrt(chances[drawn] / chances.mean())[:, None, None]
    x, y = ((part - part.mean(axis=1, keepdims=True)) * root for part in (coalitions, gaps))
    return x.reshape(len(flat), n), y.reshape(len(flat), -1)


def agreement(maps: Floats, references: Sequence[Values]) -> tuple[float, float, float]:
    """Compare `maps`, (images, players), with reference Shapley values.

    Return their mean correlation, the maps' relative error and the references' relative standard error. Each is NaN if
    it is undefined.
    """
    truth = np.array([reference.values[:, 0] for reference in references])
    noise = np.array([reference.standard_errors for reference in references])
    each = [np.corrcoef(pair)[0, 1] for pair in zip(maps, truth, strict=True) if np.ptp(pair, axis=1).all()]
    size = np.linalg.norm(truth) or np.nan
    error, own_error = (float(np.linalg.norm(part) / size) for part in (maps - truth, noise))
    return float(np.mean(each or np.nan)), error, own_error
