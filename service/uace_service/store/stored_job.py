"""A job that has succeeded, opened for questions that its report does not answer."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from uace.errors import UaceError
from uace.stats.columns import Floats, blocks
from uace_service.results import ClassColumns, Measured
from uace_service.store import measurements, results


class StoredJob:
    def __init__(self, connection: sa.Connection, owner: str, job_id: str) -> None:
        self.connection, self.owner, self.id = connection, owner, job_id
        self.summary, self.concepts = results.read_overview(connection, owner, job_id)

    def _columns(self, kind: Measured, positions: Sequence[int]) -> list[NDArray[Any]]:
        found = measurements.read(self.connection, self.id, kind, positions)
        if len(found) < len(set(positions)):
            detail = f"Job {self.id} has no values for each image: it predates them, or was deleted. Submit it again."
            raise UaceError("measurements_missing", detail)
        return [found[position] for position in positions]

    @cached_property
    def images(self) -> list[str]:
        return json.loads(self._columns("images", [0])[0].tobytes())

    @cached_property
    def pixels(self) -> list[bytes] | None:
        """A digest of each image, where the job decoded them."""
        found = measurements.read(self.connection, self.id, "pixels", [0])
        return [row.tobytes() for row in found[0]] if found else None

    @cached_property
    def annotated(self) -> set[int]:
        """The positions of the concepts that have annotations."""
        return measurements.positions(self.connection, self.id, "annotation")

    @property
    def source(self) -> Measured:
        """What the job's methods were fitted on."""
        return "annotation" if self.summary.provenance.options["concept_source"] == "annotations" else "similarity"

    @property
    def has_one_logit(self) -> bool:
        return self.summary.logits == 1

    def targets(self, indices: Sequence[int], target: str) -> Floats:
        """(N, classes)."""
        logits = np.column_stack(self._columns("logit", indices)).astype(np.float64)
        return logits - self._columns("mean_logit", [0])[0][:, None] if target == "centred_logit" else logits

    def values(self, positions: Sequence[int], annotated: set[int]) -> Floats:
        """(N, concepts): annotations for the concepts in `annotated`, and the job's own source for the others."""
        labels = [position for position in positions if position in annotated]
        others = [position for position in positions if position not in annotated]
        read = [*self._columns("annotation", labels), *self._columns(self.source, others)]
        by_position = dict(zip(labels + others, read, strict=True))
        return np.column_stack([by_position[position] for position in positions]).astype(np.float64)

    def method(self, name: str | None) -> str:
        """That method, which must have succeeded, or else the job's first."""
        ran = [method for method, result in self.summary.methods.items() if result.status == "succeeded"]
        if name and name not in ran:
            raise UaceError("unknown_method", f"The job has no result of {name!r}, only of {ran}.", "method")
        return name or ran[0]

    def classes(self, method: str, indices: Sequence[int]) -> list[ClassColumns]:
        """In the order given."""
        found = {entry.class_index: entry for entry in results.read_classes(self.connection, self.id, method, indices)}
        return [found[index] for index in indices]

    def each_class(self, method: str, indices: Sequence[int]) -> Iterator[ClassColumns]:
        for some in blocks(len(indices), 100):
            yield from self.classes(method, indices[some])
