"""A cooperative game, and the Shapley values that an estimator returns for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from uace.contract.attributions import Stop
from uace.stats.columns import Flags, Floats


class Game:
    """A cooperative game, which evaluates each coalition only once.

    `value` maps flags for the players that are present, (coalitions, players), to outputs, (coalitions, T).
    """

    def __init__(self, players: int, value: Callable[[Flags], Floats]) -> None:
        self.players, self._value = players, value
        self._known: dict[bytes, Floats] = {}
        self.base_value, self.output = self(np.array([[False], [True]]).repeat(players, axis=1))

    @property
    def evaluations(self) -> int:
        return len(self._known)

    def __call__(self, coalitions: Flags) -> Floats:
        keys = [row.tobytes() for row in np.packbits(coalitions, axis=1)]
        if new := {key: row for row, key in enumerate(keys) if key not in self._known}:
            self._known.update(zip(new, self._value(coalitions[list(new.values())]), strict=True))
        return np.array([self._known[key] for key in keys])


@dataclass(frozen=True)
class Values:
    values: Floats
    """Each player's Shapley value for each output, (players, T)."""
    standard_errors: Floats | None
    """The values' standard errors, or None for an approximation whose error does not come from sampling."""
    stopped: Stop

    def is_within(self, tolerance: float) -> bool:
        """Return whether every standard error is at most the share `tolerance` of its output's largest value."""
        assert self.standard_errors is not None
        return bool((self.standard_errors <= tolerance * np.abs(self.values).max(axis=0)).all())


def growing(first: int, last: int, tolerance: float) -> Iterator[int]:
    """Yield the sample sizes at which to check the errors: doubling from `first`, or only `last` with no tolerance.

    Checking rarely keeps the stopping rule from favouring standard errors that are small by chance.
    """
    while tolerance and first < last:
        yield first
        first *= 2
    yield last
