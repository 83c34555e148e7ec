"""What is known of each probe image before any method runs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uace.contract.report import CacheUse, EncoderUsed, ExpectedCheck, ModelUsed, Notice, SkippedImage
from uace.methods.base import decisions
from uace.stats.columns import Floats, Indices
from uace.stats.label_sets import LabelSets
from uace_service.results import Searched
from uace_workers.classifiers.predictions import Predictions
from uace_workers.edits.edit_pass import Edited
from uace_workers.explanation.true_classes import TrueClasses


@dataclass(frozen=True)
class Origin:
    """How the measurements were made, and which images they leave out."""

    model: ModelUsed | None = None
    encoder: EncoderUsed | None = None
    device: str = "cpu"
    cache: dict[str, CacheUse] = field(default_factory=dict)
    expected: ExpectedCheck | None = None
    unreadable: list[SkippedImage] = field(default_factory=list)
    duplicates: list[SkippedImage] = field(default_factory=list)


@dataclass(frozen=True)
class PerImage:
    """Arrays with one row an image. Those that a job does not have are None."""

    features: Floats
    """The input of the classifier's last linear layer, (N, D)."""
    logits: Floats
    """The classifier's logits, (N, L)."""
    similarities: Floats | None = None
    """Each image's similarity to each concept, (N, K)."""
    annotations: Floats | None = None
    """Each image's annotations, (N, annotated concepts)."""
    layer_outputs: Floats | None = None
    """The output of an inner layer, (N, P), for `tcav`."""
    layer_gradients: Floats | None = None
    """The gradient of the predicted class's logit at that inner layer, (N, P)."""
    pixels: NDArray[np.uint8] | None = None
    """The SHA-256 of each decoded picture, (N, 32)."""
    terms: NDArray[np.float32] | None = None
    """For discovery: each image's similarity to each text of the vocabulary, (N, texts)."""
    embeddings: NDArray[np.float32] | None = None
    """For discovery: each image's embedding, (N, E)."""
    properties: Floats | None = None
    """For discovery: the properties of each image's pixels, (N, P)."""

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def content(self, row: int) -> bytes:
        """Return all numbers of one image, by which it is known for a duplicate."""
        return b"".join(array[row].tobytes() for array in self._arrays().values())

    def keep_only(self, rows: Indices) -> Self:
        """Return these rows, in this object's memory, which must not be used again. A copy could be gigabytes."""
        for array in self._arrays().values():
            array[: len(rows)] = array[rows]
        # In another memory order, sums would round differently.
        kept = {name: np.ascontiguousarray(array[: len(rows)]) for name, array in self._arrays().items()}
        return replace(self, **kept)


@dataclass(frozen=True)
class Measurements:
    images: list[str]
    rows: PerImage
    concepts: list[str]
    class_names: list[str]
    reported: list[int]
    """The indices of the classes that were asked for."""
    head_weight: Floats | None
    """The weight of the classifier's last linear layer, (L, D)."""
    origin: Origin
    warnings: list[Notice]
    annotated: list[int] = field(default_factory=list)
    """The positions in `concepts` of the columns of `rows.annotations`."""
    model: Predictions | None = None
    true_classes: TrueClasses | None = None
    edited: list[Edited] = field(default_factory=list)
    searched: Searched | None = None
    label_sets: LabelSets | None = None
    """For a multi-label model, the sets of classes that its labels and answers stand for."""
    tag_scores: Floats | None = None
    """A score for each of the tags of `searched`, (N, T), which is positive where the image has it."""
    look_alikes: dict[int, Indices] = field(default_factory=dict)
    """For the position of each tag that is context, each image's group of look-alikes, (N,)."""

    @cached_property
    def labels(self) -> Indices | None:
        """Each image's true class, or the number of its set of classes, (N,). None if the job has no labels."""
        if not self.true_classes:
            return None
        found = self.true_classes.of(self.images)
        return self.label_sets.number(found) if self.label_sets else found.astype(np.intp)

    def answers(self, logits: NDArray[np.floating]) -> Indices:
        """Return the model's answer for each row of logits, numbered as `labels` are."""
        return self.label_sets.number(logits > 0) if self.label_sets else decisions(logits.astype(float))
