"""The rule by which concepts are ranked: the highest score first, and ties in alphabetical order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def alphabetical_places(names: Sequence[str]) -> NDArray[np.intp]:
    """Return each name's place in the alphabet, whatever its case."""
    return np.argsort(sorted(range(len(names)), key=lambda position: names[position].casefold()))


def places_by_score(score: NDArray[np.float64], alphabet: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return ranks from 0 along the last axis: the highest score first, and ties in the order of `alphabet`."""
    return np.argsort(np.lexsort((np.broadcast_to(alphabet, score.shape), -score)))
