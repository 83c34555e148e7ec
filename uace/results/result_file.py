"""`result.uace`: a finished explanation as one file, with all that a report, a gate or a comparison needs.

It is a zip of JSON, `.npy` arrays and JPEGs, and holds no pickle. `docs/gates.md` lists its members. It is stored
data: a change of the format needs a new `FORMAT_VERSION`, and files of earlier versions must still open.
"""

import io
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any, BinaryIO, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from uace.contract.report import Concept, Driver
from uace.errors import UaceError
from uace.results.finished import FinishedJob, JobInMemory, read_blocks
from uace.results.records import ClassColumns, Measured, Results, Summary
from uace.results.stream_buffer import StreamBuffer
from uace.stats.columns import blocks

FORMAT_VERSION = 1
_INDEX = "result.json"
_CLASS_ARRAYS = ("mean", "variance", "kept_columns", "kept_groups")
_THUMBNAILS_A_READ = 100


class _Version(BaseModel):
    format_version: int


class _ClassFit(BaseModel):
    """One method's result for one class, without its arrays."""

    method: str
    class_index: int
    r2: float | None
    explained: bool
    hyperparameters: dict[str, float | None]
    drivers: list[Driver] | None = None
    arrays: list[str]


class _Index(_Version):
    id: str
    finished_at: datetime
    summary: Summary
    concepts: list[Concept]
    classes: list[_ClassFit]
    measurements: dict[Measured, list[int]]
    thumbnails: list[str]


def result_pieces(job: FinishedJob) -> Iterator[bytes]:
    """Yield the job's file a few arrays at a time, so that a large one from a database is never all in memory."""
    kinds = get_args(Measured)
    index = _Index(
        format_version=FORMAT_VERSION,
        id=job.id,
        finished_at=job.finished_at,
        summary=job.summary,
        concepts=job.describe_concepts(None),
        classes=[],
        measurements={kind: sorted(found) for kind in kinds if (found := job.stored_positions(kind))},
        thumbnails=job.thumbnail_names(),
    )
    buffer = StreamBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, entry in enumerate(_class_results(job)):
            arrays = {name: array for name in _CLASS_ARRAYS if (array := getattr(entry, name)) is not None}
            index.classes.append(_ClassFit.model_validate(vars(entry) | {"arrays": list(arrays)}))
            for name, array in arrays.items():
                _write_array(archive, f"classes/{number}/{name}.npy", array)
            yield buffer.take()
        for kind, positions in index.measurements.items():
            for some in read_blocks(len(positions), job):
                for position, array in job.stored_columns(kind, positions[some]).items():
                    _write_array(archive, f"measurements/{kind}/{position}.npy", array)
                yield buffer.take()
        for some in blocks(len(index.thumbnails), _THUMBNAILS_A_READ):
            jpegs = job.thumbnails(index.thumbnails[some])
            for number, name in enumerate(index.thumbnails[some], some.start):
                archive.writestr(f"thumbnails/{number}.jpg", jpegs[name])
            yield buffer.take()
        archive.writestr(_INDEX, index.model_dump_json(), zipfile.ZIP_DEFLATED)
    yield buffer.take()


def _class_results(job: FinishedJob) -> Iterator[ClassColumns]:
    for name, method in job.summary.methods.items():
        if method.status == "succeeded":
            yield from job.each_class(name, sorted(job.summary.classes))


def _write_array(archive: zipfile.ZipFile, name: str, array: NDArray[Any]) -> None:
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    archive.writestr(name, content.getvalue())


def read_result(file: BinaryIO, name: str) -> JobInMemory:
    """Read the whole file into memory. `name` is what an error calls it."""
    try:
        with zipfile.ZipFile(file) as archive:
            text = archive.read(_INDEX)
            if (version := _Version.model_validate_json(text).format_version) > FORMAT_VERSION:
                detail = f"{name} has format version {version}, and this uace reads {FORMAT_VERSION}. Upgrade uace."
                raise UaceError("invalid_result", detail)
            index = _Index.model_validate_json(text)
            return JobInMemory(index.id, _read_results(archive, index), finished_at=index.finished_at)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, NotImplementedError) as error:
        detail = f"{name} is not a whole result file. It is damaged, of another format, or left by a run that failed."
        raise UaceError("invalid_result", detail) from error


def _read_results(archive: zipfile.ZipFile, index: _Index) -> Results:
    def array(name: str) -> NDArray[Any]:
        return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)

    classes = []
    for number, fit in enumerate(index.classes):
        arrays: dict[str, Any] = {
            name: array(f"classes/{number}/{name}.npy") if name in fit.arrays else None for name in _CLASS_ARRAYS
        }
        classes.append(ClassColumns(**fit.model_dump(exclude={"arrays", "drivers"}), drivers=fit.drivers, **arrays))
    measurements = {
        (kind, position): array(f"measurements/{kind}/{position}.npy")
        for kind, positions in index.measurements.items()
        for position in positions
    }
    thumbnails = {name: archive.read(f"thumbnails/{number}.jpg") for number, name in enumerate(index.thumbnails)}
    return Results(index.summary, index.concepts, classes, measurements, thumbnails)
