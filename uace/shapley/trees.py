"""A sum of shallow trees, and its exact Shapley values in the marginal game (TreeSHAP, Lundberg et al., 2020).

A leaf is a box with at most `DEPTH` sides, each of which bounds one player. Each leaf defines a small game. If the row
is within the bounds on a coalition's sides, the coalition is worth the leaf's value times the fraction of the
background that is within the other bounds. Otherwise it is worth zero. Shapley values are additive over games, so each
leaf needs only 2^DEPTH coalitions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import comb

from uace.shapley.exact import subsets
from uace.stats.columns import Flags, Floats, Indices, blocks

DEPTH = 3
_SIDES = subsets(DEPTH)
_PAIRS = list(combinations(range(DEPTH), 2))
_ROWS_AT_ONCE = 256


def _weights(team: tuple[int, ...]) -> Floats:
    """Return each coalition's weight in one side's Shapley value, or in a pair's Shapley interaction index."""
    others = DEPTH - len(team)
    present = _SIDES[:, team].sum(axis=1)
    return (-1.0) ** (len(team) - present) / ((others + 1) * comb(others, _SIDES.sum(axis=1) - present))


def _within(x: Floats, players: Indices, low: Floats, high: Floats) -> Iterator[Flags]:
    """Yield, in blocks of rows, whether each row meets each subset of each leaf's bounds: (rows, leaves, 2^DEPTH)."""
    for rows in blocks(len(x), _ROWS_AT_ONCE):
        own = x[rows].astype(np.float32)[:, players]  # The trees were grown on float32.
        passed = ((own > low) & (own <= high)) @ (1 << np.arange(DEPTH))
        yield (np.arange(len(_SIDES)) & ~passed[..., None]) == 0


@dataclass(frozen=True)
class Trees:
    players: Indices
    """The player of each side of each leaf, (leaves, DEPTH). A side that a leaf does not need has no bounds."""
    low: Floats
    high: Floats
    worth: Floats
    """Each leaf's value, times the share of the background that is in its box outside each coalition."""

    @classmethod
    def on(cls, background: Floats, players: Indices, low: Floats, high: Floats, value: Floats) -> "Trees":
        inside = sum(flags.sum(axis=0) for flags in _within(background, players, low, high))
        return cls(players, low, high, value[:, None] * np.flip(inside, axis=1) / len(background))

    @property
    def base_value(self) -> float:
        return float(self.worth[:, 0].sum())

    def _games(self, x: Floats) -> Iterator[Floats]:
        return (flags * self.worth for flags in _within(x, self.players, self.low, self.high))

    def predict(self, x: Floats) -> Floats:
        return np.concatenate([games[..., -1].sum(axis=1) for games in self._games(x)])

    def values(self, x: Floats) -> Floats:
        """Return the Shapley values, (rows, players)."""
        weights = np.column_stack([_weights((side,)) for side in range(DEPTH)])
        owner = np.eye(x.shape[1])[self.players.ravel()]
        return np.vstack([(games @ weights).reshape(len(games), -1) @ owner for games in self._games(x)])

    def interactions(self, x: Floats) -> Floats:
        """Return each pair's Shapley interaction index, (rows, players, players): what they add only together."""
        weights = np.column_stack([_weights(pair) for pair in _PAIRS])
        count = x.shape[1]
        owner = np.eye(count**2)[(self.players[:, _PAIRS] @ np.array([count, 1], np.intp)).ravel()]
        found = np.vstack([(games @ weights).reshape(len(games), -1) @ owner for games in self._games(x)])
        found = found.reshape(-1, count, count)
        return (found + found.mT) * (1 - np.eye(count))
