"""How well a concept's similarities tell the images that have it from those that do not."""

import numpy as np

from uace.stats.agreement import mid_ranks
from uace.stats.columns import Flags, Floats

# Halfway from chance to perfect.
POOR_AUC = 0.75


def auc(values: Floats, present: Flags) -> Floats:
    """Return, for each column of (N, K), the chance that an image with the concept outscores one without.

    Ties count half. It is the Mann-Whitney U over the number of pairs, (K,), and NaN where all images or none have
    the concept.
    """
    have = present.sum(axis=0)
    pairs = have * (len(values) - have)
    wins = (mid_ranks(-values.T) * present.T).sum(axis=1) - have * (have - 1) / 2
    return wins / np.where(pairs > 0, pairs, np.nan)
