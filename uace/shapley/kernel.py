"""KernelSHAP: the Shapley values as a weighted least-squares fit, on a sample of coalitions.

Write φ = (v(all) − v(none))/n + ψ with Σψ = 0, which enforces efficiency. A coalition z of size s is
paired with its complement, and half the difference of their values is regressed on z − s/n, with weight
1/(s(n − s)) for each size. Sizes are strata, sampled without replacement. As z − s/n averages zero within
a size, each size can have an intercept: that changes nothing in the limit, and takes away the noise
from a game's dependence on size alone. No player is ever dropped.
"""

from itertools import combinations
from math import comb

import numpy as np

from uace.shapley.exact import MOST_PLAYERS, exact
from uace.shapley.game import Game, Values, growing
from uace.stats.columns import Flags, Floats

_PAIRS_A_PLAYER = 5


def least_evaluations(players: int) -> int:
    return min(2 + 2 * _PAIRS_A_PLAYER * players, 2**players)


class _Stratum:
    """All (coalition, complement) pairs whose smaller side has `size` players, and the pairs sampled so far."""

    def __init__(self, players: int, size: int) -> None:
        self._players = players
        self.size = size
        self.is_middle = 2 * size == players
        self.population = min(comb(players, size) // (1 + self.is_middle), 10**12)
        self.mass = 1 / (size * (players - size)) / (1 + self.is_middle)
        self.drawn: Flags = np.zeros((0, players), dtype=bool)

    def extend(self, count: int, rng: np.random.Generator) -> None:
        while (lacking := count - len(self.drawn)) > 0:
            if self.population <= 2 * count:
                members = rng.permutation(list(combinations(range(self._players), self.size)))
            else:
                members = rng.random((lacking, self._players)).argsort(axis=1)[:, : self.size]
            new = np.zeros((len(members), self._players), dtype=bool)
            np.put_along_axis(new, members, True, axis=1)
            if self.is_middle:
                new ^= new[:, :1]  # Of a coalition and its complement, always the one without player 0.
            both = np.vstack([self.drawn, new])
            first_rows = {row.tobytes(): at for at, row in reversed(list(enumerate(both)))}
            self.drawn = both[sorted(first_rows.values())[:count]]


def _allocate(strata: list[_Stratum], pairs: int) -> list[int]:
    """Divide `pairs` among the strata in proportion to the square root of their weights, up to each one's size."""
    counts = []
    shares = np.sqrt([stratum.mass / (1 + stratum.is_middle) for stratum in strata])
    for at, stratum in enumerate(strata):
        share = max(3, round(pairs * shares[at] / shares[at:].sum()))
        counts.append(min(stratum.population, share, pairs - 3 * (len(strata) - 1 - at)))
        pairs -= counts[-1]
    return counts


def kernel(game: Game, *, budget: int, tolerance: float, rng: np.random.Generator) -> Values:
    """Estimate the Shapley values, (players, outputs), in `budget` evaluations. They are exact if the budget allows."""
    n = game.players
    if n <= MOST_PLAYERS and budget >= 2**n:
        return exact(game)
    strata = [_Stratum(n, size) for size in range(1, n // 2 + 1)]
    for pairs in growing(2 * _PAIRS_A_PLAYER * n, (budget - 2) // 2, tolerance):
        for stratum, count in zip(strata, _allocate(strata, pairs), strict=True):
            stratum.extend(count, rng)
        values, errors = _fit(game, strata)
        if tolerance and (found := Values(values, errors, "tolerance")).is_within(tolerance):
            return found
    return Values(values, errors, "budget")


def _fit(game: Game, strata: list[_Stratum]) -> tuple[Floats, Floats]:
    """Fit the Shapley values, (players, outputs), to the sampled pairs. Return them with sandwich standard errors."""
    n, counts = game.players, [len(stratum.drawn) for stratum in strata]
    drawn = np.vstack([stratum.drawn for stratum in strata])
    y = np.subtract(*np.split(game(np.vstack([drawn, ~drawn])), 2)) / 2
    x = drawn - drawn.mean(axis=1, keepdims=True)
    weight, unseen, leverage = np.zeros((3, len(x)))
    for stratum, count, end in zip(strata, counts, np.cumsum(counts), strict=True):
        rows = slice(end - count, end)
        weight[rows] = stratum.mass / count
        unseen[rows] = 1 - count / stratum.population
        if not stratum.is_middle:  # In the middle stratum, swapping a pair flips both signs, so the intercept is zero.
            weight[rows] *= (1 - 1 / stratum.population) / (1 - 1 / count)  # Centring uses up one degree of freedom.
            x[rows] = x[rows] - x[rows].mean(axis=0)
            y[rows] = y[rows] - y[rows].mean(axis=0)
            leverage[rows] = 1 / count
    weighted = x.T * weight
    # The rows of x sum to zero, so the constant added here only pins Σψ to zero.
    influence = np.linalg.inv(weighted @ x + weight.sum() / n) @ weighted
    psi = influence @ y
    leverage += np.einsum("ij,ji->i", x, influence)
    spread = (y - x @ psi) ** 2 * (unseen / np.maximum(1 - leverage * unseen, 1e-9) ** 2)[:, None]
    return psi + (game.output - game.base_value) / n, np.sqrt(influence**2 @ spread)
