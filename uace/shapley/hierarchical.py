"""h-Shap (Teneggi et al., 2022): split the grid into quarters, and recurse only into those that matter.

It assumes that the output is on exactly when at least one of the important cells is present. Under that assumption it
is exact, and takes 16 evaluations per level for each important cell.
"""

import numpy as np
from numpy.typing import NDArray

from uace.shapley.exact import among
from uace.shapley.game import Game, Values
from uace.shapley.local import Grid

# A quarter matters when its value among its siblings is over this share of v(all) − v(none).
RELEVANT_SHARE = 0.05


def _quarters(cells: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return [part for half in np.array_split(cells, 2) for part in np.array_split(half, 2, axis=1) if part.size]


def least_evaluations(grid: Grid) -> int:
    """Return the budget that h-Shap needs: the evaluations that it takes when every cell matters."""

    def below(cells: NDArray[np.intp]) -> int:
        return 0 if cells.size == 1 else 2 ** len(parts := _quarters(cells)) - 2 + sum(map(below, parts))

    return 2 + below(np.zeros(grid, np.intp))


def hierarchical(game: Game, grid: Grid) -> Values:
    """Return h-Shap's attribution of each grid cell, (players, outputs).

    Each cell that the recursion reaches gets its stand-alone contribution. The contributions are scaled down if their
    sum exceeds v(all) − v(none).
    """
    values = np.zeros((game.players, len(game.output)))
    for output, whole in enumerate(game.output - game.base_value):
        waiting = [np.arange(game.players).reshape(grid)] if whole else []
        while waiting:
            cells = waiting.pop()
            if cells.size == 1:
                values[cells.item(), output] = max(0, among(game, [[cells.item()]])[0, output] / whole)
            else:
                parts = _quarters(cells)
                shares = among(game, [part.ravel().tolist() for part in parts])[:, output] / whole
                waiting += [part for part, share in zip(parts, shares, strict=True) if share > RELEVANT_SHARE]
        values[:, output] *= whole / max(values[:, output].sum(), 1)
    return Values(values + 0.0, None, "complete")
