"""The input and the output of every method: `Probe` and `Estimate`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from uace.contract.report import Z95, Interaction
from uace.methods.alignment import NoisyConcepts
from uace.methods.drivers import CredibleSet
from uace.shapley.fitted import Fitted
from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices, varies
from uace.stats.estimate import EffectEstimate

FOLDS = 5
ENOUGH_HELD_OUT = 2000
_NUMBERS_IN_KEPT_FOLDS = 20_000_000


@dataclass(frozen=True)
class Layer:
    """An inner layer of the classifier, flattened to P numbers an image."""

    outputs: Floats
    """The layer's output for each image, (N, P)."""
    gradients: Floats
    """For each image, the gradient at this layer of the target of the class that the model predicts, (N, P)."""


@dataclass(frozen=True)
class Probe:
    """A method's input: the probe images' features, logits and concept values, in float64."""

    features: Floats
    """F, (N, D): the input of the classifier's last linear layer."""
    logits: Floats
    """The classifier's outputs, (N, L)."""
    similarities: Floats
    """S, (N, K): the encoder's cosine similarities, or annotations when `annotated`."""
    annotated: bool = False
    annotations: Floats | None = None
    """The annotations, (N, K), for the methods that use them whatever the concept source is."""
    head_weight: Floats | None = None
    """The weight of the classifier's last linear layer, (L, D)."""
    layer: Layer | None = None
    centre_logits: bool = False
    multi_label: bool = False
    """Whether each logit is an independent yes-or-no decision."""
    seed: int = 0
    concepts: Sequence[str] = ()
    reported: Sequence[int] = ()
    """The classes to report, or empty for all. Only the methods that fit each class separately use this."""
    beats_decoys: Flags | None = None
    """Whether each concept beats the decoy words for each class, (L, K). None if there are no decoys."""
    clusters: Clusters | None = None
    """Which images are not independent of each other, if any are."""
    drawn_from: "Probe | None" = None
    """The full probe set, if this one is its `independent` subset."""

    def __len__(self) -> int:
        return len(self.logits)

    @cached_property
    def independent(self) -> Self:
        """The subset with one image from each cluster. The methods are fitted on this subset.

        Their posteriors, tests, tuning and folds all assume independent images. A near-duplicate in the training fold
        would leak into the held-out fold, and five copies of each image would make a variance five times too small.
        """
        if self.clusters is None or self.clusters.are_single:
            return self
        rows = self.clusters.one_each(self.seed)
        layer = self.layer and Layer(self.layer.outputs[rows], self.layer.gradients[rows])
        return replace(self.take(rows), layer=layer, drawn_from=self)

    @cached_property
    def targets(self) -> Floats:
        """The targets Y that the concepts are to predict, (N, L): the logits, centred if `centre_logits`."""
        return self.logits - self.logits.mean(axis=1, keepdims=True) if self.centre_logits else self.logits

    @cached_property
    def predicted(self) -> Flags:
        """Whether the model predicts each class for each image, (N, L)."""
        classes = self.logits.shape[1]
        if self.multi_label or classes == 1:
            return self.logits > 0
        return decisions(self.logits)[:, None] == np.arange(classes)

    @property
    def noisy(self) -> NoisyConcepts:
        """The concept values as U-ACE sees them: each with its alignment and its noise."""
        # Before Python 3.12, `cached_property` has one lock for all instances, so folds could not run in parallel.
        if "_noisy" not in vars(self):
            vars(self)["_noisy"] = NoisyConcepts(self.features, self.similarities, annotated=self.annotated)
        return vars(self)["_noisy"]

    @property
    def is_small(self) -> bool:
        """Whether the probe set is small enough for all of its folds to be in memory at once."""
        return self.features.size + self.similarities.size <= _NUMBERS_IN_KEPT_FOLDS

    @property
    def folds(self) -> Iterable[tuple[Self, Self]]:
        """The (training, held-out) pairs of five-fold cross-validation, which are the same for all methods.

        A large probe set uses only some of the folds. A small set's folds are kept, with their alignments, for the next
        method.
        """
        return self._kept_folds if self.is_small else self._split()

    @cached_property
    def _kept_folds(self) -> list[tuple[Self, Self]]:
        return list(self._split())

    def _split(self) -> Iterator[tuple[Self, Self]]:
        order = np.random.default_rng(self.seed).permutation(len(self))
        for part in np.array_split(order, FOLDS)[: -(-ENOUGH_HELD_OUT * FOLDS // len(self))]:
            yield self.take(np.setdiff1d(order, part)), self.take(part)

    def take(self, rows: Indices) -> Self:
        """Return the probe set restricted to these rows. It drops `layer`, which no method needs when refitting."""
        return replace(
            self,
            features=self.features[rows],
            logits=self.logits[rows],
            similarities=self.similarities[rows],
            annotations=None if self.annotations is None else self.annotations[rows],
            layer=None,
            clusters=None,
            drawn_from=None,
        )


@dataclass(frozen=True)
class HeldOut:
    """How well a method reproduces the model on images that it was not fitted on."""

    r2: Floats
    """Each class's R², (L,). NaN for a constant target, and for a method that predicts classes rather than logits."""
    agreement: float
    """The share of held-out predictions that match the model's. NaN if some classes were not fitted."""


@dataclass(frozen=True)
class Estimate:
    """One method's result for every class. NaN stands for the report's null."""

    mean: Floats
    """Each concept's weight for each class, (L, K)."""
    score: Floats
    """The number that ranks the concepts, (L, K)."""
    explained: Flags
    """Whether the method explains each class, (L,)."""
    fidelity: HeldOut | None
    """How well the method reproduces the model, or None for a method that makes no predictions."""
    selected: Flags
    """Whether the sparse explanation keeps each concept, (L, K)."""
    # Each of these is (L, K), or None for a method that does not have it. `Importance` says what they mean.
    variance: Floats | None = None
    significant: Flags | None = None
    margin: Floats | None = None
    """The half-width of the 95% interval of `mean`."""
    effect: Floats | None = None
    effect_margin: Floats | None = None
    p_value: Floats | None = None
    e_value: Floats | None = None
    rejection_time: Floats | None = None
    hyperparameters: dict[str, Floats] = field(default_factory=dict)
    """The values that were tuned for each class, by name. Each is (L,)."""
    drivers: dict[int, list[CredibleSet]] | None = None
    """Each reported class's drivers, if the method looks for them."""
    from_annotations: bool = False
    """Whether the method read the annotations instead of the job's concept values."""
    noise: Floats | None = None
    """Each concept's noise ε, (K,), if the method used it."""
    surrogates: dict[int, Fitted] = field(default_factory=dict)
    """A nonlinear method's model of each class that it explains."""
    interactions: dict[int, list[Interaction]] = field(default_factory=dict)

    def with_variance(self, variance: Floats) -> Self:
        """Add the variance of `mean`, and the normal interval and the significance that follow from it."""
        margin = Z95 * np.sqrt(variance)
        return replace(self, variance=variance, margin=margin, significant=np.abs(self.mean) > margin)

    def with_effects(self, slopes: EffectEstimate) -> Self:
        """Add the effects, each with its 95% interval."""
        return replace(self, effect=slopes.value, effect_margin=slopes.margin(0.05))

    def check_finite(self) -> None:
        # Only a concept that could not be judged, and so scores 0, may lack a variance.
        for array in (self.mean, self.score, None if self.variance is None else self.variance[self.score != 0]):
            if array is not None and not np.isfinite(array).all():
                raise FloatingPointError("its result is not finite")


def gaussian(mean: Floats, variance: Floats, explained: Flags, fidelity: HeldOut | None) -> Estimate:
    """Build an `Estimate` from a normal posterior. A concept's score is its mean over its standard deviation."""
    variance = np.where(explained[:, None], variance, np.nan)
    score = np.where(explained[:, None], mean / np.sqrt(variance), 0.0)
    return Estimate(mean, score, explained, fidelity, selected=mean != 0).with_variance(variance)


def point(
    probe: Probe, fit: Callable[[Probe], Floats], explained: Flags, fidelity: HeldOut, *, bootstrap: int
) -> Estimate:
    """Fit a point estimator's (L, K) weights, and add their variance over `bootstrap` resamples unless that is 0."""
    mean = fit(probe)
    estimate = Estimate(mean, mean, explained, fidelity, selected=mean != 0)
    if not bootstrap:
        return estimate
    rng = np.random.default_rng(probe.seed)
    total, squares = np.zeros((2, *mean.shape))
    for _ in range(bootstrap):
        shift = fit(probe.take(rng.integers(len(probe), size=len(probe)))) - mean
        total += shift
        squares += shift**2
    judged = explained[:, None] & varies(probe.similarities)
    variance = np.where(judged, np.maximum(squares - total**2 / bootstrap, 0) / (bootstrap - 1), np.nan)
    return estimate.with_variance(variance)


def decisions(logits: Floats) -> Indices:
    """Return the top-1 class, (N,), of each row of (N, L) logits. For one logit, return whether it is positive."""
    return logits.argmax(axis=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(np.intp)
