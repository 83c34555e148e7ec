"""Choosing the few concepts that a nonlinear surrogate is fitted on."""

import numpy as np

from uace.stats.columns import Floats, Indices, blocks, centre

_PAIRS = 2
# The number of concepts that are searched for pairs. The cost grows with its square.
MOST_PAIRED = 1000


def _forward(z: Floats, y: Floats, count: int) -> tuple[dict[tuple[int, ...], float], Floats]:
    """Select `count` concepts by forward selection. Return each one's gain in fit, and the residual of y."""
    gains = dict[tuple[int, ...], float]()
    basis = np.zeros((len(y), 0))
    left = np.sum(z**2, axis=0)
    for _ in range(count):
        is_new = left > 1e-6 * len(y)
        if not is_new.any():
            break
        best = int(np.argmax(np.where(is_new, (y @ z) ** 2 / np.maximum(left, 1e-12), -1)))
        direction = z[:, best] - basis @ (z[:, best] @ basis)
        direction /= np.linalg.norm(direction)
        gains[best,] = float(direction @ y) ** 2
        y, left = y - direction * (direction @ y), left - (direction @ z) ** 2
        basis = np.column_stack([basis, direction])
    return gains, y


def _strongest_pair(z: Floats, residual: Floats) -> list[int]:
    """Return the two concepts whose product best predicts the residual, or [] if chance could explain the fit."""
    single, count = z.astype(np.float32), z.shape[1]
    weighted = single * (residual / (residual.std() or 1)).astype(np.float32)[:, None]
    pair = []
    best, squares = 2 * np.log(count * (count + 1) / 2) + 2, single**2
    for some in blocks(count, 512):
        scores = (weighted[:, some].T @ single) ** 2 / np.maximum((weighted[:, some] ** 2).T @ squares, 1e-12)
        if scores.max() > best:
            best, (row, column) = scores.max(), divmod(int(scores.argmax()), count)
            pair = [some.start + row, column]
    return pair


def leading(values: Floats, y: Floats, count: int) -> Indices:
    """Return the indices of at most `count` of the (N, K) concepts that predict y, alone or as a product of two.

    A concept that matters only in an interaction is uncorrelated with y, so pairs are searched too. Single concepts and
    pairs are ranked by the variance that they explain per concept.
    """
    z = (values - values.mean(axis=0)) / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    gains, residual = _forward(z, y - y.mean(), count)
    searched = np.sort(np.argsort(-np.abs((y - y.mean()) @ z), kind="stable")[:MOST_PAIRED])
    for _ in range(_PAIRS):
        if not len(pair := searched[_strongest_pair(z[:, searched], residual)]):
            break
        product = centre(z[:, pair].prod(axis=1))
        explained = product * (product @ residual) / (product @ product or 1)
        gains[tuple(pair.tolist())] = float(explained @ explained) / len(set(pair))
        residual = residual - explained
    chosen: list[int] = []
    for team in sorted(gains, key=lambda team: -gains[team]):
        if len(longer := list(dict.fromkeys([*chosen, *team]))) <= count:
            chosen = longer
    return np.array(chosen, np.intp)
