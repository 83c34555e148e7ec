"""An explanation that has succeeded, as reports, gates and comparisons read it: from the database or from memory."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from uace.errors import UaceError
from uace.stats.columns import Flags, Floats, Indices, blocks
from uace.stats.label_sets import has_class, set_name
from uace_service.classes import label_names
from uace_service.results import ClassColumns, ImageTag, Measured, Results, Summary


class FinishedJob(ABC):
    """A succeeded explanation, whose numbers are read only when asked for, since they can run to gigabytes."""

    id: str
    finished_at: datetime
    summary: Summary
    concepts: list[str]

    @abstractmethod
    def stored_columns(self, kind: Measured, positions: Sequence[int]) -> dict[int, NDArray[Any]]:
        """Read those of these columns that the job kept, by position. Each has one entry an image."""

    @abstractmethod
    def stored_positions(self, kind: Measured) -> set[int]:
        """List the columns of this kind that the job kept."""

    @abstractmethod
    def classes(self, method: str, indices: Sequence[int]) -> list[ClassColumns]:
        """Read a method's results for these classes, in the order given."""

    @abstractmethod
    def alignments(self) -> Floats:
        """Read each concept's alignment, (K,)."""

    @abstractmethod
    def concepts_json(self, positions: Sequence[int] | None) -> str:
        """Describe these concepts, by default all, as the report's JSON array."""

    @abstractmethod
    def thumbnails(self, names: Collection[str]) -> dict[str, bytes]:
        """Read the JPEGs that the job kept of these images."""

    @abstractmethod
    def baseline(self, job_id: str) -> "FinishedJob":
        """Open the job that an `unchanged` rule names."""

    def columns(self, kind: Measured, positions: Sequence[int]) -> list[NDArray[Any]]:
        """Read these columns, in the order given, or raise if the job did not keep them."""
        found = self.stored_columns(kind, positions)
        if len(found) < len(set(positions)):
            detail = f"Job {self.id} has no values for each image: it predates them. Submit it again."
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
        """The share of an error rate that its intervals may use: less than all if it could have stopped elsewhere."""
        stopping = self.summary.provenance.sequential
        return stopping.error_share if stopping else 1

    @property
    def is_sample(self) -> bool:
        """Whether it stopped early. A danger that the rest of its images might show then gets no benefit of doubt."""
        stopping = self.summary.provenance.sequential
        return stopping is not None and stopping.images < stopping.available

    @cached_property
    def images(self) -> list[str]:
        return json.loads(self.columns("images", [0])[0].tobytes())

    @cached_property
    def pixels(self) -> list[bytes] | None:
        """A digest of each image's pixels, or None if the job decoded no images."""
        found = self.stored_columns("pixels", [0])
        return [row.tobytes() for row in found[0]] if found else None

    @cached_property
    def labels(self) -> Indices | None:
        """Each image's true class, (N,), or None if the job has no labels. `answer_names` names them."""
        return self.columns("label", [0])[0].astype(np.intp) if self.summary.performance else None

    @cached_property
    def predictions(self) -> Indices:
        """The model's choice for each image, (N,), numbered as `labels` are. Jobs with labels and audits have it."""
        return self.columns("prediction", [0])[0].astype(np.intp)

    @property
    def label_names(self) -> list[str]:
        return label_names(self.summary.class_names or [])

    @property
    def is_multi_label(self) -> bool:
        return self.summary.provenance.options["model"].get("task") == "multi_label" and not self.has_one_logit

    @cached_property
    def _label_sets(self) -> NDArray[np.uint8]:
        return self.columns("label_sets", [0])[0]

    def has(self, answers: Indices, index: int) -> Flags:
        """Return whether each of these labels or predictions is the class or, in a multi-label job, includes it."""
        return has_class(self._label_sets, answers, index) if self.is_multi_label else answers == index

    def agree(self, answers: Indices, labels: Indices, index: int) -> Flags:
        """Return whether each answer is right. A multi-label model's is judged on this class alone."""
        return self.has(answers, index) == self.has(labels, index) if self.is_multi_label else answers == labels

    @cached_property
    def answer_names(self) -> list[str]:
        """What each number in `labels` stands for."""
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
        """Read these of the `image_tags`, (N, tags). A score is positive where the image has the tag."""
        known = [tag.name for tag in self.image_tags]
        return np.column_stack(self.columns("tag", [known.index(name) for name in names])).astype(np.float64)

    def look_alikes(self, tag: ImageTag) -> Indices | None:
        """Read each image's group of look-alikes for this tag, (N,), if the job formed them."""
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
        """Read concept values, (N, concepts): annotations for those in `annotated`, else the job's own source."""
        labels = [position for position in positions if position in annotated]
        others = [position for position in positions if position not in annotated]
        read = [*self.columns("annotation", labels), *self.columns(self.source, others)]
        by_position = dict(zip(labels + others, read, strict=True))
        return np.column_stack([by_position[position] for position in positions]).astype(np.float64)

    def repaired_head(self) -> bytes:
        """Read the refitted last layer, as a safetensors file."""
        if not self.summary.repair:
            raise UaceError("not_found", "The job repaired nothing. Submit it with `options.repair`.", "id")
        return self.columns("repair", [0])[0].tobytes()

    def method(self, name: str | None) -> str:
        """Return `name` if that method succeeded, and raise if not. With no name, return the job's first."""
        ran = [method for method, result in self.summary.methods.items() if result.status == "succeeded"]
        if not ran:
            raise UaceError("unknown_method", "The job has no concepts, so no method ran. Send `concepts`.", "method")
        if name and name not in ran:
            raise UaceError("unknown_method", f"The job has no result of {name!r}, only of {ran}.", "method")
        return name or ran[0]

    def each_class(self, method: str, indices: Sequence[int]) -> Iterator[ClassColumns]:
        for some in blocks(len(indices), 100):
            yield from self.classes(method, indices[some])


class JobInMemory(FinishedJob):
    """A finished job that reads from the results as the pipeline returned them."""

    def __init__(self, job_id: str, results: Results, open_baseline: Callable[[str], FinishedJob]) -> None:
        self.id, self.finished_at, self.summary = job_id, datetime.now(UTC), results.summary
        self.concepts = [concept.name for concept in results.concepts]
        self._results, self._open_baseline = results, open_baseline
        self._classes = {(entry.method, entry.class_index): entry for entry in results.classes}

    def stored_columns(self, kind: Measured, positions: Sequence[int]) -> dict[int, NDArray[Any]]:
        columns = self._results.measurements
        return {position: columns[kind, position] for position in positions if (kind, position) in columns}

    def stored_positions(self, kind: Measured) -> set[int]:
        return {position for its_kind, position in self._results.measurements if its_kind == kind}

    def classes(self, method: str, indices: Sequence[int]) -> list[ClassColumns]:
        return [self._classes[method, index] for index in indices]

    def alignments(self) -> Floats:
        return np.array([concept.alignment for concept in self._results.concepts])

    def concepts_json(self, positions: Sequence[int] | None) -> str:
        described = self._results.concepts
        return to_json(described if positions is None else [described[at] for at in positions]).decode()

    def thumbnails(self, names: Collection[str]) -> dict[str, bytes]:
        return {name: jpeg for name, jpeg in self._results.thumbnails.items() if name in names}

    def baseline(self, job_id: str) -> FinishedJob:
        return self._open_baseline(job_id)
