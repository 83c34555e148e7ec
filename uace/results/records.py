"""The records that a pipeline returns, and that a database or a result file stores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.attributions import AttributionReport
from uace.contract.decisions import Gate
from uace.contract.discovery import Discovery, Finding, SubjectMasks
from uace.contract.edits import Edit
from uace.contract.methods import NonlinearMethod
from uace.contract.reliance import EditResult, Performance, Repair
from uace.contract.report import (
    Agreement,
    Concept,
    DecoyLevels,
    Driver,
    Interaction,
    MetadataColumn,
    MethodResult,
    Notice,
    Provenance,
)
from uace.results import normal_columns

Measured = Literal[
    "images",
    "pixels",
    "cluster",
    "logit",
    "mean_logit",
    "similarity",
    "annotation",
    "label",
    "prediction",
    "label_sets",
    "tag",
    "look_alikes",
    "edit_change",
    "control_change",
    "edit_predictions",
    "edit_effects",
    "edit_donors",
    "repair",
    NonlinearMethod,
]
# A column is keyed by its kind and by a class's index or a concept's position. Most have one entry for each image.
# `images` holds the names as JSON. `repair`, and a nonlinear method's model of a class, hold a file's bytes.
# A `tag` is positive where the image has it and NaN where that is unknown. `look_alikes` numbers its group for the tag.
# A multi-label job's `label` and `prediction` are rows of `label_sets`. `stored_edits` describes the columns of edits.
ImageColumns = dict[tuple[Measured, int], NDArray[Any]]
# The `definition` of an audit's tags that the user's own tables give.
ANNOTATIONS = "annotations"
METADATA = "metadata"


class Outcome(ABC):
    """What the pipeline of any kind of job returns."""

    @property
    @abstractmethod
    def provenance(self) -> Provenance: ...

    @property
    def gate(self) -> Gate | None:
        return None


class StandardEdit(BaseModel):
    """An edit that every audit makes, with the words for its findings."""

    edit: Edit
    facet: str
    context: bool = True
    doing: str
    """The start of a sentence, such as "Blurring the image"."""
    cell: tuple[int, int] | None = None
    """The row and column of the region that it covers."""
    hides_subject: bool = False


class ImageTag(BaseModel):
    """A concept or a pixel property that an audit tags the images with."""

    name: str
    facet: str
    context: bool
    """Whether it describes the surroundings or the image, not the subject, so that relying on it is a shortcut."""
    sides: tuple[str, str] | None = None
    """For a property of the pixels, what images below and above its cut are like. None if the encoder judges it."""
    definition: str = ""
    """A digest of the encoder and the facet, `annotations` or `metadata`. Only tags with the same one are compared."""
    is_seen: bool
    """Whether its scores fall into two separate groups, which suggests that some images really have it."""
    column: str | None = None
    """For a value of a metadata column, such as `site=A`, the column's name. Only such a tag can be unknown."""

    @property
    def is_given(self) -> bool:
        """Whether the user said which images have it, so that nothing about it is estimated from the pixels."""
        return self.definition in (ANNOTATIONS, METADATA)


class Searched(BaseModel):
    """The tags and edits that an audit measured. A tag's index in `tags` is the position of its stored column."""

    terms: int
    tags: list[ImageTag]
    edits: dict[str, StandardEdit]
    gaps: list[str]
    """Sentences about what could not be measured."""
    suits_the_images: bool = True
    """Whether the images are everyday photographs, which the built-in vocabulary describes."""


class Summary(BaseModel):
    """The part of a report that does not grow with classes × concepts."""

    classes: dict[int, str]
    """The reported classes' names, by index."""
    methods: dict[str, MethodResult]
    """Each method's result, without its `classes`."""
    groups: list[list[int]] = []
    """In a job that predates drivers: the groups of near-synonyms, each as positions in the list."""
    decoys: dict[int, DecoyLevels] = {}
    """By reported class."""
    interactions: dict[str, dict[int, list[Interaction]]] = {}
    """By method and class."""
    agreement: list[Agreement]
    warnings: list[Notice]
    provenance: Provenance
    file_names: dict[str, str] = {}
    """What the user's files were called, by part. Only the pages show them."""
    logits: int | None = None
    """How many logits the model has, reported or not."""
    predicted: dict[int, int] = {}
    """For how many images the model predicts each reported class."""
    class_names: list[str] | None = None
    """Every logit's name, reported or not."""
    performance: Performance | None = None
    metadata: list[MetadataColumn] = []
    edits: list[EditResult] = []
    """Each edit's result, without its `classes`. The standard ones come last."""
    searched: Searched | None = None
    findings: list[Finding] = []
    discovery: Discovery | None = None
    subject_masks: SubjectMasks | None = None
    repair: Repair | None = None
    gate: Gate | None = None

    @property
    def own_edits(self) -> list[EditResult]:
        """The results of the user's edits (`options.edits`), without an audit's standard edits."""
        return [edit for edit in self.edits if not edit.standard]

    @property
    def is_multi_label(self) -> bool:
        return self.provenance.options["model"].get("task") == "multi_label" and self.logits != 1

    def opposite_of(self, index: int) -> str | None:
        """Return the other class's name, if the model has two and their targets mirror each other."""
        if self.logits != 2 or self.is_multi_label or any(warning.code == "common_logit" for warning in self.warnings):
            return None
        return self.class_names[1 - index] if self.class_names else None


@dataclass(frozen=True)
class ClassColumns:
    """One method's result for one class. Each array has one entry a concept, in list order."""

    method: str
    class_index: int
    r2: float | None
    explained: bool
    hyperparameters: dict[str, float | None]
    mean: NDArray[np.float64]
    variance: NDArray[np.float64] | None
    kept_columns: NDArray[np.void]
    kept_groups: NDArray[np.void] | None = None
    """These two are `columns` and `groups`, without the fields that `normal_columns` can recompute."""
    drivers: list[Driver] | None = None

    @cached_property
    def columns(self) -> NDArray[np.void]:
        """A structured array, one row per concept: `score`, `selected` and the method's other fields. NaN is null."""
        return _whole(self.kept_columns, self.mean, self.variance)

    @cached_property
    def groups(self) -> NDArray[np.void] | None:
        """A structured array like `columns`, with `mean` and `variance` too, and one entry a group."""
        kept = self.kept_groups
        return None if kept is None else _whole(kept, kept["mean"], kept["variance"])


def _whole(kept: NDArray[np.void], mean: NDArray[np.float64], variance: NDArray[np.float64] | None) -> NDArray[np.void]:
    names = kept.dtype.names or ()
    if "score" in names:
        return kept
    return structured(normal_columns.derived(mean, variance) | {name: kept[name] for name in names})


@dataclass(frozen=True)
class Results(Outcome):
    summary: Summary
    concepts: list[Concept]
    classes: list[ClassColumns]
    measurements: ImageColumns
    thumbnails: dict[str, bytes]
    """JPEGs, by image name or by `stored_edits.picture_name`."""

    @property
    def provenance(self) -> Provenance:
        return self.summary.provenance

    @property
    def gate(self) -> Gate | None:
        return self.summary.gate


@dataclass(frozen=True)
class Attributions(Outcome):
    report: AttributionReport
    pictures: list[bytes]
    """A JPEG of what the model saw, for each of the report's images."""

    @property
    def provenance(self) -> Provenance:
        return self.report.provenance


def structured(fields: Mapping[str, NDArray[Any]]) -> NDArray[np.void]:
    """Combine arrays of one shape into the fields of a structured array."""
    table = np.empty(next(iter(fields.values())).shape, [(name, array.dtype) for name, array in fields.items()])
    for name, array in fields.items():
        table[name] = array
    return table


def or_none(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
