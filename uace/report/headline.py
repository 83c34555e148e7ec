"""Choosing the few concepts that a class's result opens with, in the terminal, on the page and in a plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.stats.columns import Flags, Indices

# Drivers are always all shown. Other concepts fill the headline up to this many.
HEADLINE = 5


def headline(columns: Mapping[str, NDArray[Any]], drivers: list[int], *, both_signs: bool) -> Indices:
    """Return the positions of an explained class's headline concepts, in the order in which to show them.

    First come `drivers`, the positions of each driver's likeliest concept. Then come the concepts with a clear
    reliance and, if there is no driver, those with the highest scores. A concept is left out if it does not beat the
    decoys, or if its weight has the opposite sign to its effect or to its clear reliance.

    A low score is evidence for other classes, so it counts only with `both_signs`, where there is just one other.
    """
    score = columns["score"]
    unknown = np.full(len(score), np.nan)
    effect = columns.get("effect", unknown)
    reliance = columns.get("reliance", unknown)
    is_relied_on = np.abs(reliance) > columns.get("reliance_margin", unknown)
    direction = np.sign(score)
    direction[drivers] = np.sign(columns["driver_weight"][drivers])
    agrees = ~(direction * effect < 0) & ~(is_relied_on & (direction * reliance < 0))

    def largest(chosen: Flags, size: NDArray[Any]) -> list[int]:
        positions = np.flatnonzero(chosen & agrees & columns.get("beats_decoys", True))
        return positions[np.argsort(-size[positions], kind="stable")][:HEADLINE].tolist()

    leading = [at for at in drivers if agrees[at]]
    others = largest(is_relied_on, np.abs(reliance))
    if not leading:
        others += largest(score != 0 if both_signs else score > 0, np.abs(score))
    return np.array(list(dict.fromkeys([*leading, *others]))[: max(HEADLINE, len(leading))], np.intp)
