"""Out-of-sample fidelity, measured the same way for every method."""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from uace.methods.base import HeldOut, Probe, decisions
from uace.methods.threads import SerialExecutor
from uace.stats.columns import Floats, varies


def held_out(probe: Probe, fit_and_predict: Callable[[Probe, Probe], Floats], pool: Executor | None = None) -> HeldOut:
    """Cross-validate a whole method, which maps (training, held-out) images to (N, L) predictions.

    Alignment and tuning are redone in each fold. Leave-one-out on fixed activations would be cheaper, but it leaks:
    alignment favours the concepts that happen to correlate with the features, and so with the logits. A list of pure
    noise would then appear predictive.
    """
    pool = pool or SerialExecutor()
    fits = [(pool.submit(fit_and_predict, training, test), test.targets) for training, test in probe.folds]
    predicted = np.concatenate([fit.result() for fit, _ in fits])
    actual = np.concatenate([targets for _, targets in fits])
    spread = np.where(varies(actual), actual.var(axis=0), np.nan)
    agree = (predicted > 0) == (actual > 0) if probe.multi_label else decisions(predicted) == decisions(actual)
    return HeldOut(r2=1 - np.mean((predicted - actual) ** 2, axis=0) / spread, agreement=float(np.mean(agree)))


def linear_fidelity(probe: Probe, fit: Callable[[Probe], Floats]) -> HeldOut:
    """Measure the held-out fidelity of a method that fits (L, K) weights on the similarities, with an intercept."""

    def fit_and_predict(training: Probe, test: Probe) -> Floats:
        weights = fit(training).T
        return (test.similarities - training.similarities.mean(axis=0)) @ weights + training.targets.mean(axis=0)

    return held_out(probe, fit_and_predict)
