"""Choosing the few concepts that a class's result opens with, in the terminal, on the page and in a plot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.stats.columns import Flags, Indices

# Drivers are always all shown. Other concepts fill the headline up to this many.
HEADLINE = 5
# A reliance gets a place if its whole interval is beyond this, and takes at most this many places.
LEAST_RELIANCE = 0.1
_MOST_BY_RELIANCE = 3


def headline(columns: Mapping[str, NDArray[Any]], drivers: list[int], *, both_signs: bool) -> Indices:
    """Return the positions of an explained class's headline concepts, in the order in which to show them.

    First come `drivers`, the positions of each driver's likeliest concept. Then come the concepts with a clear
    reliance, and then the highest scores, which beside a driver must be significant. A concept is left out if it does
    not beat the decoys, or if its weight has the opposite sign to its effect or to its clear reliance.

    A low score is evidence for other classes, so it counts only with `both_signs`, where there is just one other.
    """
    score = columns["score"]
    unknown = np.full(len(score), np.nan)
    effect = columns.get("effect", unknown)
    reliance = columns.get("reliance", unknown)
    least_reliance = np.abs(reliance) - columns.get("reliance_margin", unknown)
    direction = np.sign(score)
    direction[drivers] = np.sign(columns["driver_weight"][drivers])
    agrees = ~(direction * effect < 0) & ~((least_reliance > 0) & (direction * reliance < 0))

    def largest(chosen: Flags, size: NDArray[Any]) -> list[int]:
        positions = np.flatnonzero(chosen & agrees & columns.get("beats_decoys", True))
        return positions[np.argsort(-size[positions], kind="stable")].tolist()

    leading = [at for at in drivers if agrees[at]]
    relied_on = largest(least_reliance > LEAST_RELIANCE, np.abs(reliance))
    others = [at for at in relied_on if at not in leading][:_MOST_BY_RELIANCE]
    scores_well = score != 0 if both_signs else score > 0
    others += largest(scores_well & columns["significant"] if drivers else scores_well, np.abs(score))
    return np.array(list(dict.fromkeys([*leading, *others]))[: max(HEADLINE, len(leading))], np.intp)
