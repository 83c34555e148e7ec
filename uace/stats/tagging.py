"""Finding the threshold (the cut) between present and absent for a concept, and judging whether it occurs at all.

A word's similarity varies with the subject even if no image shows the thing. If some do, they form a separate group
within their class. Nothing here reads the model's outputs, so testing the model on the same images is not biased.
"""

from dataclasses import dataclass

import numpy as np

from uace.stats.columns import Flags, Floats, Indices
from uace.stats.separation import two_groups
from uace.stats.within_class import less_class_means

# The gap, in standard deviations within a group. The halves of one normal distribution lie 2.65 apart.
LEAST_SEPARATION = 3.4
# The same, in the standard deviations of the typical word, so that a word that hardly varies does not count.
LEAST_GAP = 4.0
_WORDS_FOR_A_TYPICAL_ONE = 20
BEST_PLACES = 3
LEAST_AMONG_THE_BEST = 0.25


@dataclass(frozen=True)
class Cuts:
    scores: Floats
    """The values minus their cuts, (N, K)."""
    gaps: Floats
    """How far the two groups lie apart, (K,), within class unless the classes are the groups."""
    spreads: Floats
    """The standard deviation within a class and a group, (K,)."""

    @classmethod
    def of(cls, values: Floats, labels: Indices) -> "Cuts":
        scores = values - [two_groups(column)[0] for column in values.T]
        scores[:, np.ptp(values, axis=0) == 0] = 0
        gaps, spreads = np.zeros((2, values.shape[1]))
        for at, column in enumerate(scores.T):
            upper, rest = less_class_means(np.column_stack([column > 0, column]), labels).T
            if upper.any():
                gaps[at] = upper @ rest / (upper @ upper)
            elif column.any():
                gaps[at] = column[column > 0].mean() - column[column <= 0].mean()
            spreads[at] = np.std(rest - gaps[at] * upper)
        return cls(scores, gaps, spreads)

    @property
    def are_two_groups(self) -> Flags:
        return self.gaps > LEAST_SEPARATION * self.spreads


def tag_by_words(facets: list[Floats], labels: Indices) -> tuple[Floats, Flags]:
    """Return each concept's scores, (N, K), positive where an image has it, and whether it really occurs, (K,).

    A facet is a group of alternative concepts: (N, concepts + 1) similarities, with "none of these" last. A concept's
    value is its similarity minus the facet's mean, which removes what the alternatives share. It counts as occurring if
    its values fall into two groups, and it is often in its facet's top three for the images of the upper group.
    """
    cuts = Cuts.of(np.hstack([(facet - facet.mean(axis=1, keepdims=True))[:, :-1] for facet in facets]), labels)
    places = [(-facet).argsort(axis=1).argsort(axis=1)[:, :-1] < BEST_PLACES for facet in facets]
    present = cuts.scores > 0
    fits = np.sum(np.hstack(places) & present, axis=0) >= LEAST_AMONG_THE_BEST * present.sum(axis=0)
    typical = np.median(cuts.spreads) if len(cuts.spreads) >= _WORDS_FOR_A_TYPICAL_ONE else 0
    return cuts.scores, cuts.are_two_groups & (cuts.gaps > LEAST_GAP * typical) & fits
