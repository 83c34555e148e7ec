"""O-CBM: project the features onto the concepts, then fit a sparse classifier of the model's predictions."""

from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from uace.contract.methods import OcbmOptions
from uace.methods.alignment import LOW_ALIGNMENT, projection
from uace.methods.base import Estimate, Probe, point
from uace.methods.fidelity import held_out
from uace.stats.columns import Flags, Floats, centre, varies


class Bottleneck:
    """O-CBM's model: features → standardised concept scores → one L1 logistic regression a class, against the rest."""

    def __init__(self, probe: Probe, c: float) -> None:
        self._centre = probe.features.mean(axis=0)
        vectors = projection(probe.features, probe.similarities, probe.noisy.strengths)
        scores = centre(probe.features) @ vectors
        # Drop the concepts that the model does not encode. After standardising, each is a random projection of the
        # features, and enough of those would predict the classes whatever the concepts are.
        encoded = varies(scores) & (probe.noisy.alignment >= LOW_ALIGNMENT)
        spread = np.where(encoded, scores.std(axis=0), np.inf)
        self._vectors = vectors / spread

        self.weights = np.zeros((probe.logits.shape[1], vectors.shape[1]))
        # A class that is always or never predicted keeps its constant answer.
        self._intercepts = np.where(probe.predicted.all(axis=0), 1e6, -1e6)
        for index in np.flatnonzero(_contrasted(probe)):
            # liblinear penalises the intercept like a weight; the scaling makes that negligible.
            model = LogisticRegression(
                C=c, l1_ratio=1, solver="liblinear", intercept_scaling=10, tol=1e-3, random_state=0
            )
            model.fit(scores / spread, probe.predicted[:, index])
            self.weights[index] = model.coef_[0] * encoded + 0.0
            self._intercepts[index] = model.intercept_[0]

    def decide(self, probe: Probe) -> Floats:
        """Return each class's log-odds for each image, (N, L)."""
        return (probe.features - self._centre) @ self._vectors @ self.weights.T + self._intercepts


def _contrasted(probe: Probe) -> Flags:
    return probe.predicted.std(axis=0) > 0


def estimate(probe: Probe, options: OcbmOptions) -> Estimate:
    fidelity = held_out(probe, lambda training, test: Bottleneck(training, options.c).decide(test))
    fidelity = replace(fidelity, r2=np.full_like(fidelity.r2, np.nan))  # Its outputs are not the model's logits.
    return point(
        probe,
        lambda part: Bottleneck(part, options.c).weights,
        _contrasted(probe),
        fidelity,
        bootstrap=options.bootstrap,
    )
