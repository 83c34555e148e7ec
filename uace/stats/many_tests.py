"""Testing many things at once: p-values, power, and a false discovery rate that survives the merging of findings."""

import numpy as np
from scipy.special import stdtr, stdtrit

from uace.stats.columns import Floats
from uace.stats.effect import Slopes

POWER = 0.8
_LEAST_ERROR = 1e-3


def _errors(slopes: Slopes) -> Floats:
    """Return standard errors. A paired one can be as small as the networks' rounding, which is no evidence."""
    return np.sqrt(np.maximum(slopes.variance, _LEAST_ERROR**2))


def p_values(slopes: Slopes) -> Floats:
    """Return each slope's two-sided p-value against zero, (L, K), with NaN where it is undefined."""
    return 2 * stdtr(slopes.freedom, -np.abs(slopes.value) / _errors(slopes))


def detectable(errors: Floats, freedom: Floats, level: float) -> Floats:
    """Return about the smallest slopes that tests at this level find four times in five."""
    return (stdtrit(freedom, POWER) - stdtrit(freedom, level / 2)) * errors


def threshold(leaders: Floats, tests: int, rate: float) -> float:
    """Return the largest p-value to report, given that of each finding that is left after merging.

    It is the largest t for which t · tests / (findings at or under t) is at most `rate`. Plain Benjamini-Hochberg
    would count ten synonyms of one true finding as ten, and so let in more false ones.
    """
    allowed = rate * np.arange(1, len(leaders) + 1) / max(tests, 1)
    return float(allowed[np.sort(leaders) <= allowed].max(initial=0))
