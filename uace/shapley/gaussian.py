"""The conditional game of a linear model on Gaussian inputs, whose expectations have a closed form."""

import numpy as np

from uace.shapley.exact import exact
from uace.shapley.game import Game
from uace.stats.columns import Flags, Floats, standardise


def conditional_values(players: Floats, surrogate: Floats, row: int) -> Floats:
    """Return the Shapley values, (P,), of the P columns of `players`, (N, P), for one `row`.

    `surrogate`, (N,), is a linear model's centred output. A set S of columns is worth v(S) = E[surrogate

    the row's values in S], for a Gaussian with the covariance of all rows.
    """
    x = standardise(players)
    covariance, with_surrogate = x.T @ x, x.T @ surrogate

    def expected(coalitions: Flags) -> Floats:
        known = covariance * coalitions[:, :, None] * coalitions[:, None, :]
        return (np.linalg.pinv(known, rtol=1e-10, hermitian=True) @ with_surrogate @ x[row])[:, None]

    return exact(Game(x.shape[1], expected)).values[:, 0]
