"""Shared by `tree`, `mlp` and `shapnet`: fit a surrogate for each class, and compute its Shapley values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uace.methods.base import Estimate, Probe
from uace.methods.fidelity import held_out
from uace.methods.leading import leading
from uace.methods.tuning import MIN_R2
from uace.shapley.fitted import Fitted, Model
from uace.stats.columns import Floats, standardise, varies

MOST_IMAGES = 4000
# A weight is negative only if the concept's Shapley values correlate with it below this. A concept that matters only in
# an interaction has no trend, and a chance negative sign would rank it last.
_CLEAR_FALL = -0.3
Fit = Callable[[Floats, Floats, np.random.Generator], Model]


def sample(probe: Probe) -> Probe:
    """Return at most `MOST_IMAGES` images, on which a surrogate is fitted and its Shapley values are computed."""
    if len(probe) <= MOST_IMAGES:
        return probe
    return probe.take(np.random.default_rng(probe.seed).permutation(len(probe))[:MOST_IMAGES])


def _fit_class(probe: Probe, index: int, count: int, fit: Fit) -> Fitted | None:
    y = probe.targets[:, index]
    if not varies(y[:, None])[0] or not len(concepts := leading(probe.similarities, y, count)):
        return None
    return Fitted(concepts, fit(probe.similarities[:, concepts], y, np.random.default_rng([probe.seed, index])))


def estimate(probe: Probe, count: int, fit: Fit) -> Estimate:
    """Fit the reported classes. A weight is the mean |Shapley value|, negated if the value falls with the concept."""
    classes = probe.reported or range(probe.logits.shape[1])
    logits = probe.logits.shape[1]

    def fit_and_predict(training: Probe, test: Probe) -> Floats:
        training = sample(training)
        predicted = np.full(test.logits.shape, np.nan)
        for index in classes:
            predicted[:, index] = training.targets[:, index].mean()
            if found := _fit_class(training, index, count, fit):
                predicted[:, index] = found.model.predict(test.similarities[:, found.concepts])
        return predicted

    fidelity, probe = held_out(probe, fit_and_predict), sample(probe)
    if len(classes) < logits:
        fidelity = replace(fidelity, agreement=np.nan)
    mean, fitted = np.zeros((logits, probe.similarities.shape[1])), {}
    for index in np.flatnonzero(fidelity.r2 >= MIN_R2).tolist():
        if found := _fit_class(probe, index, count, fit):
            values = found.model.values(x := probe.similarities[:, found.concepts])
            sign = np.where(np.mean(standardise(values) * standardise(x), axis=0) < _CLEAR_FALL, -1, 1)
            mean[index, found.concepts] = sign * np.abs(values).mean(axis=0)
            fitted[index] = found
    return Estimate(mean, mean, np.isin(np.arange(logits), list(fitted)), fidelity, mean != 0, surrogates=fitted)
