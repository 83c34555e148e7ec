"""A job's values for each image, as a NumPy .npz that is written as it is sent."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.stats.columns import blocks
from uace_service.finished import FinishedJob
from uace_service.results import Measured

_NUMBERS_A_READ = 2_000_000


class _Outbox(io.RawIOBase):
    """A stream that cannot seek, so that `zipfile` never goes back to what has been sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, content: Any) -> int:
        self._pieces.append(bytes(content))
        return len(self._pieces[-1])

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


class MeasurementsFile:
    """A job's measurements as an .npz, whose bytes come by iterating. Making one checks the request.

    Column j is always class or concept j, and NaN where the job kept none.
    """

    def __init__(self, job: FinishedJob) -> None:
        self._job, self._images = job, job.images
        self._lists: dict[str, NDArray[Any]] = {"images": np.array(job.images), "concepts": np.array(job.concepts, str)}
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
        outbox = _Outbox()
        with zipfile.ZipFile(outbox, "w") as archive:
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
                        yield outbox.take()
        yield outbox.take()

    def _columns(self, kind: Measured, width: int) -> Iterator[bytes]:
        unknown = np.full(len(self._images), np.nan)
        for some in blocks(width, max(1, _NUMBERS_A_READ // len(self._images))):
            positions = range(width)[some]
            found = self._job.stored_columns(kind, list(positions))
            yield np.array([found.get(position, unknown) for position in positions], "<f4").tobytes()
