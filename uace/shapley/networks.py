"""Networks with one hidden layer, and their Shapley values when an absent player takes its mean."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from uace.stats.columns import Floats, blocks

_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Network:
    """One hidden ReLU layer: f(x) = intercept + z·direct + relu(z·first + bias)·second, with z = x − centre."""

    centre: Floats
    direct: Floats
    first: Floats
    """(players, units)."""
    bias: Floats
    second: Floats
    intercept: Floats

    @property
    def base_value(self) -> float:
        return float(self.predict(self.centre[None])[0])

    def predict(self, x: Floats) -> Floats:
        z = x - self.centre
        return self.intercept + z @ self.direct + np.maximum(z @ self.first + self.bias, 0) @ self.second


def _expected_relu(mean: Floats, deviation: Floats) -> Floats:
    ratio = mean / np.maximum(deviation, 1e-100)
    return mean * ndtr(ratio) + deviation * np.exp(-(ratio**2) / 2) / np.sqrt(2 * np.pi)


class Mlp(Network):
    def values(self, x: Floats) -> Floats:
        """Estimate the Shapley values, (rows, players), by DASP (Ancona et al., 2019).

        Over the coalitions of one size, a unit's input is taken to be normal, with the mean and variance of a sum
        drawn without replacement. Each player and size then costs two passes, and nothing is sampled.
        """
        others, z, pieces = x.shape[1] - 1, x - self.centre, []
        sizes = np.arange(others + 1)[:, None, None, None]
        for rows in blocks(len(x), _ROWS_AT_ONCE):
            own = z[rows, :, None] * self.first
            mean, square = ((part.sum(axis=1, keepdims=True) - part) / max(others, 1) for part in (own, own**2))
            spread = np.sqrt(np.maximum(square - mean**2, 0) * sizes * (others - sizes) / max(others - 1, 1))
            without = self.bias + sizes * mean
            gains = _expected_relu(without + own, spread) - _expected_relu(without, spread)
            pieces.append(gains.mean(axis=0) @ self.second)
        return z * self.direct + np.vstack(pieces)


class ShapNet(Network):
    """A shallow Shapley network (Wang et al., 2021): each unit sees two players, so its game has four coalitions."""

    def values(self, x: Floats) -> Floats:
        """Return the exact Shapley values, (rows, players). With `base_value` they add up to the prediction."""
        z, pieces = x - self.centre, []
        for rows in blocks(len(x), _ROWS_AT_ONCE):
            own = z[rows, :, None] * self.first
            both = own.sum(axis=1, keepdims=True) + self.bias
            first = np.maximum(own + self.bias, 0) - np.maximum(self.bias, 0)
            second = np.maximum(both, 0) - np.maximum(both - own, 0)
            pieces.append((first + second) / 2 @ self.second)
        return z * self.direct + np.vstack(pieces)
