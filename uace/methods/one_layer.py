"""Training the networks of `mlp` and `shapnet`."""

import numpy as np
from scipy.optimize import minimize

from uace.stats.columns import Flags, Floats

# The weight decay is this divided by √N, which switches off the units that fit only noise.
_DECAY = 0.4
_STEPS = 300


def train(x: Floats, y: Floats, wiring: Flags, rng: np.random.Generator) -> tuple[Floats, ...]:
    """Fit a `Network` and return its fields. `wiring`, (players, units), marks which inputs each hidden unit gets.

    The linear part has no penalty, so a linear target gets the least-squares fit.
    """
    (n, players), units = x.shape, wiring.shape[1]
    centre, scale = x.mean(axis=0), x.std(axis=0)
    design = np.column_stack([(x - centre) / scale, np.ones(n)])
    inverse = np.linalg.pinv(design)
    wiring = np.vstack([wiring, np.ones(units, bool)])
    unit = np.std(y - design @ (inverse @ y)) or 1

    def unpacked(free: Floats) -> tuple[Floats, Floats]:
        first = np.zeros(wiring.shape)
        first[wiring] = free[units:]
        return first, free[:units]

    def loss(free: Floats) -> tuple[float, Floats]:
        first, second = unpacked(free)
        hidden = np.maximum(design @ first, 0)
        missed = hidden @ second - y / unit
        missed -= design @ (inverse @ missed)
        to_first = (design.T * missed) @ np.sign(hidden) * second
        decay = _DECAY / np.sqrt(n)
        gradient = np.concatenate([missed @ hidden, to_first[wiring]]) / n
        return (missed @ missed / n + decay * free @ free) / 2, gradient + decay * free

    start = rng.normal(0, 0.1, units + wiring.sum())
    first, second = unpacked(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x)
    linear = inverse @ (y - unit * np.maximum(design @ first, 0) @ second)
    return centre, linear[:players] / scale, first[:players] / scale[:, None], first[-1], unit * second, linear[-1]
