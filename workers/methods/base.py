"""What every method takes and returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from uace.contract.report import Z95
from workers.methods.alignment import Activations, concept_activations
from workers.methods.ridge import Floats

Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
FOLDS = 5
ENOUGH_HELD_OUT = 2000


@dataclass(frozen=True)
class Probe:
    """The probe set as the classifier and the concept source see it, in float64."""

    features: Floats
    """F, (N, D): the input of the classifier's last linear layer."""
    logits: Floats
    """(N, L)."""
    similarities: Floats
    """S, (N, K): CLIP cosine similarities, or annotations when `annotated`."""
    annotated: bool = False
    centre_logits: bool = False
    seed: int = 0

    def __len__(self) -> int:
        return len(self.logits)

    @cached_property
    def targets(self) -> Floats:
        """Y, (N, L): what the concepts are to predict."""
        return centred_logits(self.logits) if self.centre_logits else self.logits

    @cached_property
    def activations(self) -> Activations:
        return concept_activations(self.features, self.similarities, annotated=self.annotated)

    @cached_property
    def folds(self) -> list[tuple[Self, Self]]:
        """(training, held-out) fifths, shared by all methods. A large set needs only some of them."""
        order = np.random.default_rng(self.seed).permutation(len(self))
        parts = np.array_split(order, FOLDS)[: -(-ENOUGH_HELD_OUT * FOLDS // len(self))]
        return [(self.take(np.setdiff1d(order, part)), self.take(part)) for part in parts]

    def take(self, rows: Indices) -> Self:
        return replace(
            self, features=self.features[rows], logits=self.logits[rows], similarities=self.similarities[rows]
        )


@dataclass(frozen=True)
class HeldOut:
    """How well a method reproduces the model on images that it was not fitted on."""

    r2: Floats
    """(L,); NaN for a constant target."""
    agreement: float


@dataclass(frozen=True)
class Estimate:
    """One method's result for every class. NaN stands for the report's null."""

    mean: Floats
    """(L, K)."""
    selected: Flags
    """(L, K)."""
    explained: Flags
    """(L,)."""
    fidelity: HeldOut | None
    """None for a method that predicts nothing."""
    variance: Floats | None = None
    """(L, K). None for a point estimator."""
    hyperparameters: dict[str, Floats] = field(default_factory=dict)
    """Each (L,)."""

    @cached_property
    def score(self) -> Floats:
        if self.variance is None:
            return self.mean
        return np.where(self.explained[:, None], self.mean / np.sqrt(self.variance), 0.0)

    @property
    def significant(self) -> Flags | None:
        return None if self.variance is None else np.abs(self.score) > Z95

    def check_finite(self) -> None:
        for array in (self.mean, self.score, self.variance):
            if array is not None and not np.isfinite(array[self.explained]).all():
                raise FloatingPointError("its result is not finite")


def centred_logits(logits: Floats) -> Floats:
    return logits - logits.mean(axis=1, keepdims=True)


def decisions(logits: Floats) -> Indices:
    """The top-1 class of each row of (N, L) logits; for one logit, whether it is positive."""
    return logits.argmax(axis=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(np.intp)
