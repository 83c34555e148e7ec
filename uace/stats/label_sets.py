"""Numbering the sets of classes in a multi-label job's labels and predictions.

A set's number is then used as a class index is in a single-label job: two images are of the same class if they have
the same set, and a prediction is right if it is the image's set.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from uace.stats.columns import Flags, Indices


class LabelSets:
    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def number(self, flags: Flags) -> Indices:
        """Return the number, (N,), of each row's set, given whether it has each class, (N, L)."""
        rows = map(bytes, np.packbits(flags, axis=1))
        return np.array([self._numbers.setdefault(row, len(self._numbers)) for row in rows], np.intp)

    def table(self) -> NDArray[np.uint8]:
        """Return the sets so far, with a row for each and a bit for each class."""
        return np.array([list(row) for row in self._numbers], np.uint8)


def has_class(table: NDArray[np.uint8], sets: Indices, index: int) -> Flags:
    """Return whether each of these sets has the class."""
    return (table[:, index // 8] & (128 >> index % 8) > 0)[sets]


def set_name(flags: Flags, names: Sequence[str]) -> str:
    return " + ".join(names[at] for at in np.flatnonzero(flags).tolist()) or "no class"
