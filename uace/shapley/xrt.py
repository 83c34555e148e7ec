"""SHAP-XRT (Teneggi et al., 2023): does adding a region to a coalition change the output's distribution?"""

from collections.abc import Callable

import numpy as np

from uace.stats.columns import Flags, Floats

FEWEST_BACKGROUNDS = 20
MOST_BACKGROUNDS = 100
_PERMUTATIONS = 1999


def region_p_values(
    outputs: Callable[[Flags, slice], Floats], players: int, region: int, backgrounds: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return one-sided p-values that the region raises the output: with no other region, and with all the others.

    `outputs` gives a coalition's output on a slice of the backgrounds, which must not have been used to choose the
    region. The two samples of a test share no background, so they are exchangeable under the null hypothesis.
    """
    alone, half = np.arange(players) == region, backgrounds // 2
    return (
        _p_value(outputs(alone, slice(half)), outputs(np.zeros_like(alone), slice(half, backgrounds)), rng),
        _p_value(outputs(np.ones_like(alone), slice(1)), outputs(~alone, slice(backgrounds)), rng),
    )


def _p_value(with_region: Floats, without: Floats, rng: np.random.Generator) -> float:
    pooled = np.concatenate([with_region, without])
    if len(with_region) == 1:
        rivals = without
    else:
        rivals = rng.permuted(np.tile(pooled, (_PERMUTATIONS, 1)), axis=1)[:, : len(with_region)].mean(axis=1)
    # Allow for rounding, which depends on the batch, so that it cannot break a tie.
    at_least = rivals >= with_region.mean() - 1e-5 * np.abs(pooled).max()
    return float((1 + at_least.sum()) / (1 + len(rivals)))
