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


def two_groups(values: Floats) -> tuple[float, float]:
    """Return Otsu's threshold, which best splits (N,) values in two, and the share of variance that it explains.

    That share is 0.64 for one normal distribution, and nears 1 as two of them move apart.
    """
    ordered = np.sort(values - values.mean())
    n = len(values)
    below = np.arange(1, n)
    between = np.cumsum(ordered)[:-1] ** 2 / (below * (n - below))
    at = int(between.argmax())
    variance = ordered.var()
    return float(values.mean() + ordered[at : at + 2].mean()), float(between[at] / variance) if variance else 0.0


def best_cut(values: Floats, present: Flags, near: float) -> float:
    """Return the threshold that misclassifies the fewest of these labelled images. Ties go to the nearest to `near`."""
    distinct = np.unique(values)
    cuts = np.append((distinct[:-1] + distinct[1:]) / 2, near)
    false_negatives = np.searchsorted(np.sort(values[present]), cuts, side="right")
    false_positives = np.sum(~present) - np.searchsorted(np.sort(values[~present]), cuts, side="right")
    return float(cuts[np.lexsort((np.abs(cuts - near), false_negatives + false_positives))[0]])


def present_by_annotation(annotations: Floats) -> Flags:
    """Decide which images have a concept from its annotations, which may be fractions."""
    return annotations >= 0.5
