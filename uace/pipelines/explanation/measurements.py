"""What is known of each probe image before any method runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uace.contract.discovery import SubjectMasks
from uace.contract.model import ModelUsed
from uace.contract.report import CacheUse, EncoderUsed, ExpectedCheck, Notice, SkippedImage
from uace.edits.edit_pass import Edited
from uace.edits.object_masks import AnyMask
from uace.inputs.metadata import Metadata
from uace.methods.base import decisions
from uace.networks.classifiers.predictions import Predictions
from uace.pipelines.explanation.true_classes import TrueClasses
from uace.results.records import Searched
from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices
from uace.stats.label_sets import LabelSets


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
    """Arrays with one row for each image. Those that a job does not have are None."""

    features: Floats
    """The input of the classifier's last linear layer, (N, D)."""
    logits: Floats
    """The classifier's logits, (N, L)."""
    similarities: Floats | None = None
    """Each image's similarity to each concept, (N, K)."""
    decoys: Floats | None = None
    """Each image's similarity to each decoy word, (N, decoys)."""
    annotations: Floats | None = None
    """Each image's annotations, (N, annotated concepts)."""
    layer_outputs: Floats | None = None
    """The output of an inner layer, (N, P), for `tcav`."""
    layer_gradients: Floats | None = None
    """The gradient of the predicted class's logit at that inner layer, (N, P)."""
    pixels: NDArray[np.uint8] | None = None
    """The SHA-256 of each decoded picture, (N, 32)."""
    grey: NDArray[np.uint8] | None = None
    colours: NDArray[np.uint8] | None = None
    """These two are each picture's `sketch`, by which near-duplicates are found."""
    terms: NDArray[np.float32] | None = None
    """For discovery: each image's similarity to each text of the vocabulary, (N, texts)."""
    embeddings: NDArray[np.float32] | None = None
    """For discovery: each image's embedding, (N, E)."""
    properties: Floats | None = None
    """For discovery: the properties of each image's pixels, (N, P)."""

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def content(self, row: int) -> bytes:
        """Return the bytes of all of one image's values, for detecting duplicates."""
        return b"".join(array[row].tobytes() for array in self._arrays().values())

    def keep_only(self, rows: Indices) -> Self:
        """Return these rows. To save a copy of gigabytes, this overwrites the original, which must not be reused."""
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
    metadata: Metadata = field(default_factory=Metadata)
    model: Predictions | None = None
    true_classes: TrueClasses | None = None
    edited: list[Edited] = field(default_factory=list)
    subject_masks: SubjectMasks | None = None
    mask_pictures: list[bytes] = field(default_factory=list)
    """JPEGs of the examples of `subject_masks`."""
    subjects: Mapping[str, AnyMask] = field(default_factory=dict)
    """By image name, the masks of the subject that edits used."""
    searched: Searched | None = None
    label_sets: LabelSets | None = None
    """For a multi-label model, the mapping from sets of classes to the integers in `labels` and `answers`."""
    tag_scores: Floats | None = None
    """A score for each of the tags of `searched`, (N, T), positive where the image has it and NaN if unknown."""
    look_alikes: dict[int, Indices] = field(default_factory=dict)
    """For each context tag, by index: the group of similar-looking images that each image is in, (N,)."""
    cluster_numbers: Indices | None = None
    """Each image's cluster, (N,), once the stage `cluster` has run."""

    @cached_property
    def clusters(self) -> Clusters:
        assert self.cluster_numbers is not None
        return Clusters(self.cluster_numbers)

    @cached_property
    def labels(self) -> Indices | None:
        """Each image's true class, or the number of its set of classes, (N,). None if the job has no labels."""
        if not self.true_classes:
            return None
        found = self.true_classes.of(self.images)
        return self.label_sets.number(found) if self.label_sets else found.astype(np.intp)

    @cached_property
    def has_class(self) -> Flags:
        """Which images are of which class, (N, classes), by their labels or else by the model's predictions."""
        logits = self.rows.logits
        if self.label_sets:
            return self.true_classes.of(self.images) > 0 if self.true_classes else logits > 0
        classes = decisions(logits) if self.labels is None else self.labels
        return classes[:, None] == np.arange(max(2, logits.shape[1]))

    def answers(self, logits: NDArray[np.floating]) -> Indices:
        """Return the model's prediction for each row of logits, encoded in the same way as `labels`."""
        return self.label_sets.number(logits > 0) if self.label_sets else decisions(logits.astype(float))
