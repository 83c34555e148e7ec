"""Exact Shapley values, computed from their definition over every coalition."""

from collections.abc import Sequence

import numpy as np
from scipy.special import comb

from uace.shapley.game import Game, Values
from uace.stats.columns import Flags, Floats

MOST_PLAYERS = 16


def subsets(count: int) -> Flags:
    """Return every subset of `count` players as flags, (2ᶜᵒᵘⁿᵗ, count). Row i holds the bits of i."""
    return (np.arange(1 << count)[:, None] >> np.arange(count) & 1).astype(bool)


def among(game: Game, teams: Sequence[Sequence[int]]) -> Floats:
    """Return the Shapley values, (teams, outputs), when each team acts as one player and all others are absent."""
    count, present = len(teams), subsets(len(teams))
    coalitions = np.zeros((len(present), game.players), dtype=bool)
    for column, members in zip(present.T, teams, strict=True):
        coalitions[:, members] = column[:, None]
    worth, sizes = game(coalitions), present.sum(axis=1)
    values = []
    for team in range(count):
        without = np.flatnonzero(~present[:, team])
        weights = 1 / (count * comb(count - 1, sizes[without]))
        values.append(weights @ (worth[without + (1 << team)] - worth[without]))
    return np.array(values)


def exact(game: Game) -> Values:
    """Return the exact Shapley values, (players, outputs), from all 2ⁿ coalitions S of the n players.

    With v the game's value, player i gets φᵢ = Σ_S |S|! (n − |S| − 1)! / n! · (v(S ∪ i) − v(S)).
    """
    values = among(game, [[player] for player in range(game.players)])
    return Values(values, np.zeros_like(values), "complete")
