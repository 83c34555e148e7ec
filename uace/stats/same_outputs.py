"""Whether the user's table of outputs matches our logits. It may hold probabilities, and may be rounded."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import logit, logsumexp

from uace.stats.columns import Floats

Form = Literal["logits", "probabilities", "log_probabilities"]
TOLERANCE = 0.01
# The outputs may have been computed in half precision.
_PRECISION = 5e-4
# A smaller number may have been rounded to 0: by half precision, or as the logarithm of a float32 near 1.
_LEAST_STEP = 2.5e-7
_LEAST_SPREAD = 1e-3


@dataclass(frozen=True)
class Gap:
    form: Form
    largest: float
    """The largest distance of a logit from the values that round to the table's, as a share of the logits' spread."""
    mean: float
    can_tell: bool
    """Whether some number has enough digits to show a difference of the tolerance's size."""


def gap(logits: Floats, values: Floats, rounding: Floats, *, independent: bool) -> Gap:
    """Measure how far (N, L) `values` are from `logits`, read as logits, probabilities or log-probabilities.

    The reading that fits best is returned. Probabilities are sigmoids if `independent`, and otherwise a softmax.
    """
    slack = rounding + _PRECISION * np.abs(values) + _LEAST_STEP
    low = values - slack
    high = values + slack
    spread = max(np.ptp(logits), _LEAST_SPREAD)
    odds = logits if independent else _log_odds(logits)

    def between(form: Form, ours: Floats, low: Floats, high: Floats) -> Gap:
        if form != "logits":
            low = logit(low.clip(0, 1))
            high = logit(high.clip(0, 1))
        # In log odds under a softmax, the errors of two logits add up.
        unit = spread * (1 if form == "logits" or independent else 2)
        with np.errstate(invalid="ignore"):
            distance = np.maximum(np.maximum(low - ours, ours - high), 0).clip(max=1e6) / unit
            return Gap(form, distance.max(), distance.mean(), bool((high - low < 4 * TOLERANCE * unit).any()))

    gaps = [between("logits", logits, low, high)]
    if values.min() >= 0 and values.max() <= 1:
        gaps.append(between("probabilities", odds, low, high))
    if values.max() <= 0:
        gaps.append(between("log_probabilities", odds, np.exp(low), np.exp(high.clip(max=0))))
    return min(gaps, key=lambda found: (found.largest > TOLERANCE, found.mean))


def _log_odds(logits: Floats) -> Floats:
    """Return each class's logit less the log-sum-exp of the others', without the cancellation of 1 − p."""
    is_top = np.arange(logits.shape[1]) == logits.argmax(axis=1)[:, None]
    total = logsumexp(logits, axis=1, keepdims=True)
    others = total + np.log1p(-np.where(is_top, 0, np.exp(logits - total)))
    return logits - np.where(is_top, logsumexp(np.where(is_top, -np.inf, logits), axis=1, keepdims=True), others)
