"""An explanation that has succeeded, as reports, gates and comparisons read it: from the database or from memory."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from uace.contract.decisions import Gate
from uace.contract.jobs import Notice
from uace.contract.report import Concept
from uace.errors import UaceError
from uace.results.classes import label_names
from uace.results.doubts import find_doubts
from uace.results.records import ClassColumns, ImageTag, Measured, Results, Summary
from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats, Indices, blocks
from uace.stats.label_sets import has_class, set_name

# How many numbers to read from a job at a time, so that a large job is never all in memory.
NUMBERS_A_READ = 2_000_000


class FinishedJob(ABC):
    """A succeeded explanation, whose numbers are read only when asked for, since they can run to gigabytes."""

    id: str
    finished_at: datetime
    summary: Summary
    concepts: list[str]

    @abstractmethod
    def stored_columns(self, kind: Measured, positions: Sequence[int]) -> dict[int, NDArray[Any]]:
        """Read the stored columns of this kind, by position, skipping missing ones. Most have one entry per image."""

    @abstractmethod
    def stored_positions(self, kind: Measured) -> set[int]:
        """Return the positions (such as class indices or concept positions) of the stored columns of this kind."""

    @abstractmethod
    def classes(self, method: str, indices: Sequence[int]) -> list[ClassColumns]:
        """Read a method's results for these classes, in the order given."""

    @abstractmethod
    def alignments(self) -> Floats:
        """Read each concept's alignment, (K,)."""

    @abstractmethod
    def describe_concepts(self, positions: Sequence[int] | None) -> list[Concept]:
        """Read the report's entries for the concepts at these ascending positions, or with None for all."""

    @abstractmethod
    def thumbnails(self, names: Collection[str]) -> dict[str, bytes]:
        """Read the stored JPEG thumbnails of these images, by name."""

    @abstractmethod
    def thumbnail_names(self) -> list[str]:
        """List the names of the stored thumbnails."""

    @abstractmethod
    def baseline(self, job_id: str) -> "FinishedJob":
        """Open the job that an `unchanged` rule names."""

    def columns(self, kind: Measured, positions: Sequence[int]) -> list[NDArray[Any]]:
        """Read these columns, in the order given, or raise if the job did not store them."""
        found = self.stored_columns(kind, positions)
        if len(found) < len(set(positions)):
            detail = (
                f"Job {self.id} was run by an older version, which did not store per-image values. Submit it again."
            )
            raise UaceError("measurements_missing", detail)
        return [found[position] for position in positions]

    @property
    def name(self) -> str | None:
        return self.summary.provenance.options.get("name")

    @property
    def tags(self) -> dict[str, str]:
        return self.summary.provenance.options.get("tags", {})

    @property
    def error_share(self) -> float:
        """The share of the error rate that the job's intervals may use. A sequential job splits it among analyses."""
        stopping = self.summary.provenance.sequential
        return stopping.error_share if stopping else 1

    @property
    def is_sample(self) -> bool:
        """Whether the job stopped early. Gates are then stricter, since the unread images might show a problem."""
        stopping = self.summary.provenance.sequential
        return stopping is not None and stopping.images < stopping.available

    @cached_property
    def doubts(self) -> list[Notice]:
        return find_doubts(self.summary)

    @cached_property
    def images(self) -> list[str]:
        return json.loads(self.columns("images", [0])[0].tobytes())

    @cached_property
    def pixels(self) -> list[bytes] | None:
        """A digest of each image's pixels, or None if the job decoded no images."""
        found = self.stored_columns("pixels", [0])
        return [row.tobytes() for row in found[0]] if found else None

    @cached_property
    def clusters(self) -> Clusters:
        """The groups of dependent images. If the job stored none, each image counts as independent."""
        found = self.stored_columns("cluster", [0])
        return Clusters(found[0]) if found else Clusters.single(self.summary.provenance.images.used)

    def with_clusters(self, clusters: Clusters) -> Self:
        """Return the same job, with its images grouped in this way."""
        job = copy.copy(self)
        job.clusters = clusters
        return job

    @cached_property
    def labels(self) -> Indices | None:
        """Each image's true class, (N,), or None if the job has no labels. `answer_names` names them."""
        return self.columns("label", [0])[0].astype(np.intp) if self.summary.performance else None

    @cached_property
    def predictions(self) -> Indices:
        """Each image's predicted class, (N,), numbered as `labels` are. Audits, and jobs with labels, store it."""
        return self.columns("prediction", [0])[0].astype(np.intp)

    @property
    def true_classes(self) -> Indices:
        """The labels or, in an audit without them, the predictions."""
        return self.predictions if self.labels is None else self.labels

    @property
    def label_names(self) -> list[str]:
        return label_names(self.summary.class_names or [])

    @property
    def is_multi_label(self) -> bool:
        return self.summary.is_multi_label

    @cached_property
    def _label_sets(self) -> NDArray[np.uint8]:
        return self.columns("label_sets", [0])[0]

    def has(self, answers: Indices, index: int) -> Flags:
        """Return whether each of these labels or predictions is the class or, in a multi-label job, includes it."""
        return has_class(self._label_sets, answers, index) if self.is_multi_label else answers == index

    def agree(self, answers: Indices, labels: Indices, index: int) -> Flags:
        """Return whether each prediction in `answers` is right. A multi-label job checks only the class `index`."""
        return self.has(answers, index) == self.has(labels, index) if self.is_multi_label else answers == labels

    @cached_property
    def answer_names(self) -> list[str]:
        """The name of each number in `labels`: a class's name or, in a multi-label job, that of a set of classes."""
        if not self.is_multi_label:
            return self.label_names
        return [set_name(flags, self.label_names) for flags in np.unpackbits(self._label_sets, axis=1) > 0]

    @cached_property
    def annotated(self) -> set[int]:
        """The positions of the concepts that have annotations."""
        return self.stored_positions("annotation")

    @property
    def image_tags(self) -> list[ImageTag]:
        return self.summary.searched.tags if self.summary.searched else []

    def tag_scores(self, names: Sequence[str]) -> Floats:
        """Read each image's scores for the named audit tags, (N, tags). A positive score means it has the tag."""
        known = [tag.name for tag in self.image_tags]
        return np.column_stack(self.columns("tag", [known.index(name) for name in names])).astype(np.float64)

    def look_alikes(self, tag: ImageTag) -> Indices | None:
        """Read the number of each image's group of similar images for this tag, (N,), or None if none was stored."""
        found = self.stored_columns("look_alikes", [self.image_tags.index(tag)])
        return next((groups.astype(np.intp) for groups in found.values()), None)

    @property
    def source(self) -> Measured:
        """The kind of concept value that the job's methods were fitted on."""
        return "annotation" if self.summary.provenance.options["concept_source"] == "annotations" else "similarity"

    @property
    def has_one_logit(self) -> bool:
        return self.summary.logits == 1

    def targets(self, indices: Sequence[int], target: str) -> Floats:
        """Read these classes' logits, (N, classes), centred if `target` is `centred_logit`."""
        logits = np.column_stack(self.columns("logit", indices)).astype(np.float64)
        return logits - self.columns("mean_logit", [0])[0][:, None] if target == "centred_logit" else logits

    def values(self, positions: Sequence[int], annotated: set[int]) -> Floats:
        """Read concept values, (N, concepts): annotations for positions in `annotated`, else the `source` kind."""
        labels = [position for position in positions if position in annotated]
        others = [position for position in positions if position not in annotated]
        read = [*self.columns("annotation", labels), *self.columns(self.source, others)]
        by_position = dict(zip(labels + others, read, strict=True))
        return np.column_stack([by_position[position] for position in positions]).astype(np.float64)

    def repaired_head(self) -> bytes:
        """Read the refitted last layer, as a safetensors file."""
        if not self.summary.repair:
            raise UaceError("not_found", "The job made no repair. Submit it with `options.repair`.", "id")
        if not (stored := self.stored_columns("repair", [0])):
            raise UaceError("not_found", f"No repaired layer was saved. {self.summary.repair.summary}", "id")
        return stored[0].tobytes()

    def method(self, name: str | None) -> str:
        """Return `name` if that method succeeded, and raise if not. With no name, return the first that did."""
        ran = [method for method, result in self.summary.methods.items() if result.status == "succeeded"]
        if not ran:
            raise UaceError("unknown_method", "The job has no concepts, so no method ran. Send `concepts`.", "method")
        if name and name not in ran:
            raise UaceError("unknown_method", f"The job has no result for {name!r}, only for {ran}.", "method")
        return name or ran[0]

    def each_class(self, method: str, indices: Sequence[int]) -> Iterator[ClassColumns]:
        for some in blocks(len(indices), 100):
            yield from self.classes(method, indices[some])


def read_blocks(columns: int, *jobs: FinishedJob) -> Iterator[slice]:
    """Split this many columns into blocks that are small enough to read at once from any of these jobs."""
    return blocks(columns, max(1, NUMBERS_A_READ // max(len(job.images) for job in jobs)))


def doubts_of_both(job: FinishedJob, baseline: FinishedJob) -> list[Notice]:
    """Return the warnings that block a pass (doubts): first the job's, and then the baseline's."""
    theirs = [Notice(code=doubt.code, detail=f"In the baseline job: {doubt.detail}") for doubt in baseline.doubts]
    return [*job.doubts, *theirs]


def no_baseline(job_id: str) -> FinishedJob:
    detail = f"There is no job {job_id!r} outside a service. Use `explanation.gate(rules, baseline=other)`."
    raise UaceError("unknown_baseline", detail, "rules")


class JobInMemory(FinishedJob):
    """A finished job that reads from the results as the pipeline returned them."""

    def __init__(
        self,
        job_id: str,
        results: Results,
        open_baseline: Callable[[str], FinishedJob] = no_baseline,
        finished_at: datetime | None = None,
    ) -> None:
        self.id = job_id
        self.finished_at = finished_at or datetime.now(UTC)
        self.summary = results.summary
        self.concepts = [concept.name for concept in results.concepts]
        self._results = results
        self._open_baseline = open_baseline
        self._classes = {(entry.method, entry.class_index): entry for entry in results.classes}

    def with_baselines(self, open_baseline: Callable[[str], FinishedJob]) -> "JobInMemory":
        """Return the same job, whose `unchanged` rules open their baselines with this function."""
        return JobInMemory(self.id, self._results, open_baseline, self.finished_at)

    def with_gate(self, gate: Gate) -> "JobInMemory":
        """Return the same job, with this as its verdict."""
        results = replace(self._results, summary=self.summary.model_copy(update={"gate": gate}))
        return JobInMemory(self.id, results, self._open_baseline, self.finished_at)

    def stored_columns(self, kind: Measured, positions: Sequence[int]) -> dict[int, NDArray[Any]]:
        columns = self._results.measurements
        return {position: columns[kind, position] for position in positions if (kind, position) in columns}

    def stored_positions(self, kind: Measured) -> set[int]:
        return {position for its_kind, position in self._results.measurements if its_kind == kind}

    def classes(self, method: str, indices: Sequence[int]) -> list[ClassColumns]:
        return [self._classes[method, index] for index in indices]

    def alignments(self) -> Floats:
        return np.array([concept.alignment for concept in self._results.concepts])

    def describe_concepts(self, positions: Sequence[int] | None) -> list[Concept]:
        described = self._results.concepts
        return described if positions is None else [described[at] for at in positions]

    def thumbnails(self, names: Collection[str]) -> dict[str, bytes]:
        return {name: jpeg for name, jpeg in self._results.thumbnails.items() if name in names}

    def thumbnail_names(self) -> list[str]:
        return list(self._results.thumbnails)

    def baseline(self, job_id: str) -> FinishedJob:
        return self._open_baseline(job_id)
