"""L-Shapley and C-Shapley (Chen et al., 2019): a grid cell's Shapley value among its neighbours alone.

All other cells are absent. The values need not add up to v(all) − v(none).
"""

from functools import cache

import numpy as np
from scipy.special import beta

from uace.shapley.exact import subsets
from uace.shapley.game import Game, Values
from uace.stats.columns import Flags, Floats

Grid = tuple[int, int]
_Offsets = tuple[tuple[int, int], ...]


def _neighbourhood(grid: Grid, cell: int, radius: int) -> _Offsets:
    """Return the (down, right) steps to the cells within Manhattan distance `radius`, the cell itself first."""
    (row, column), steps = divmod(cell, grid[1]), range(-radius, radius + 1)
    near = [(down, right) for down in steps for right in steps if 0 < abs(down) + abs(right) <= radius]
    return (0, 0), *(
        (down, right) for down, right in near if 0 <= row + down < grid[0] and 0 <= column + right < grid[1]
    )


@cache
def _terms(offsets: _Offsets, connected: bool) -> tuple[Flags, Floats]:
    """Return the subsets U of a neighbourhood that include its own cell, and each one's weight in the cell's value.

    The weight is the chance, in a random order, that the cell comes last of U and before all of a set B, which is
    (|U| − 1)! |B|! / (|U| + |B|)!. For L-Shapley, B is the rest of the neighbourhood. For C-Shapley, U must be
    connected and B is its border, since cells that do not touch U are taken not to interact with it.
    """
    sets = subsets(len(offsets))[1::2]
    after = ~sets
    if connected:
        places = np.array(offsets)
        touches = np.abs(places[:, None] - places).sum(axis=2) <= 1
        reached = sets & (np.arange(len(offsets)) == 0)
        for _ in offsets:
            reached = sets & (reached @ touches)
        sets = sets[(reached == sets).all(axis=1)]
        after = (sets @ touches) & ~sets
    return sets, beta(sets.sum(axis=1), after.sum(axis=1) + 1)


def least_evaluations(grid: Grid, radius: int, *, connected: bool) -> int:
    """Return the budget that the method needs. It is an upper bound, since neighbours share some coalitions."""
    cells = grid[0] * grid[1]
    each = (2 * len(_terms(_neighbourhood(grid, cell, radius), connected)[0]) for cell in range(cells))
    return min(2 + sum(each), 2**cells)


def local(game: Game, grid: Grid, *, radius: int, connected: bool) -> Values:
    """Return each cell's L-Shapley value, (players, outputs), or its C-Shapley value if `connected`."""
    values = []
    for cell in range(game.players):
        offsets = _neighbourhood(grid, cell, radius)
        sets, weights = _terms(offsets, connected)
        coalitions = np.zeros((len(sets), game.players), dtype=bool)
        coalitions[:, [cell + down * grid[1] + right for down, right in offsets]] = sets
        values.append(weights @ (game(coalitions) - game(coalitions & (np.arange(game.players) != cell))))
    return Values(np.array(values), None, "complete")
