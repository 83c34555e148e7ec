"""Multiple testing: p-values, power, and control of the false discovery rate after findings are merged."""

import numpy as np
from scipy.special import stdtr, stdtrit

from uace.stats.columns import Floats
from uace.stats.estimate import EffectEstimate

POWER = 0.8
_LEAST_ERROR = 1e-3


def _errors(slopes: EffectEstimate) -> Floats:
    """Return standard errors, with a floor, so that a network's rounding errors cannot be significant."""
    return np.sqrt(np.maximum(slopes.variance, _LEAST_ERROR**2))


def p_values(slopes: EffectEstimate) -> Floats:
    """Return each slope's two-sided p-value against zero, (L, K), with NaN where it is undefined."""
    return 2 * stdtr(slopes.freedom, -np.abs(slopes.value) / _errors(slopes))


def detectable(errors: Floats, freedom: Floats, level: float) -> Floats:
    """Return the approximate minimum detectable effects, for tests at this level with 80% power."""
    return (stdtrit(freedom, POWER) - stdtrit(freedom, level / 2)) * errors


def threshold(leaders: Floats, tests: int, rate: float) -> float:
    """Return the largest p-value to report, given the smallest p-value in each merged finding.

    It is the largest t for which t · tests / (findings at or under t) is at most `rate`. Plain Benjamini-Hochberg
    would count ten synonyms of one true finding as ten, and so let in more false ones.
    """
    allowed = rate * np.arange(1, len(leaders) + 1) / max(tests, 1)
    return float(allowed[np.sort(leaders) <= allowed].max(initial=0))
