"""A job's values for each image, as a NumPy .npz that is written as it is sent."""

import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.results.finished import FinishedJob, read_blocks
from uace.results.records import Measured
from uace.results.stream_buffer import StreamBuffer


class MeasurementsFile:
    """A job's measurements as an .npz, whose bytes come by iterating. The constructor raises if the job has none.

    Column j is always class or concept j, and NaN where the job kept none.
    """

    def __init__(self, job: FinishedJob) -> None:
        self._job = job
        self._images = job.images
        self._lists: dict[str, NDArray[Any]] = {"images": np.array(job.images), "concepts": np.array(job.concepts, str)}
        self._lists["clusters"] = job.clusters.numbers
        fitted = job.clusters.one_each(job.summary.provenance.options["seed"])
        self._lists["fitted"] = np.isin(np.arange(len(job.images)), fitted)
        if job.labels is not None:
            self._lists["labels"] = job.labels
            if job.is_multi_label:
                self._lists["labels"] = np.column_stack([job.has(job.labels, at) for at in range(len(job.label_names))])
        classes = job.summary.logits or max(job.summary.classes) + 1
        self._matrices: dict[str, tuple[Measured, int]] = {"logits": ("logit", classes)}
        if job.concepts and job.source == "similarity":
            self._matrices["similarities"] = "similarity", len(job.concepts)
        if job.annotated:
            self._matrices["annotations"] = "annotation", len(job.concepts)

    def __iter__(self) -> Iterator[bytes]:
        buffer = StreamBuffer()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, entries in self._lists.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, entries)
            for name, (kind, width) in self._matrices.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    # In Fortran order, a matrix is its stored columns end to end.
                    header = {"descr": "<f4", "fortran_order": True, "shape": (len(self._images), width)}
                    np.lib.format.write_array_header_1_0(member, header)
                    for columns in self._columns(kind, width):
                        member.write(columns)
                        yield buffer.take()
        yield buffer.take()

    def _columns(self, kind: Measured, width: int) -> Iterator[bytes]:
        unknown = np.full(len(self._images), np.nan)
        for some in read_blocks(width, self._job):
            positions = range(width)[some]
            found = self._job.stored_columns(kind, list(positions))
            yield np.array([found.get(position, unknown) for position in positions], "<f4").tobytes()
