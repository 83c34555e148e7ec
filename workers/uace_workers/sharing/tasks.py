"""What a shard is to compute, and how it gets its own images without the rest of their archive."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from pydantic import BaseModel

from uace.stats.columns import blocks
from uace_service.blobs import Blobs
from uace_service.formats.archive import Member, Span, open_range

_RANGES_A_READ = 64


class Located(NamedTuple):
    name: str
    size: int
    span: Span


class Task(BaseModel):
    stage: str
    common: dict[str, Any]
    """What the pass says of all its items."""
    each: list[Any]
    """What it says of each of this shard's."""
    steps: int
    """The shard's part of the job's progress."""
    key: str
    """The stored file in which the images lie."""
    images: list[Located]


def locate(members: Sequence[Member]) -> list[Located]:
    return [Located(member.name, member.size, member.locate()) for member in members if member.locate]


def pack(members: Sequence[Member], blobs: Blobs, key: str) -> list[Located]:
    """Store these images end to end under `key`."""
    with TemporaryFile() as file:
        found = [Located(entry.name, entry.size, Span(file.tell(), file.write(entry.read()))) for entry in members]
        blobs.put(key, file)
    return found


@contextmanager
def fetch(task: Task, blobs: Blobs, bit_depth: int | None) -> Iterator[list[Member]]:
    """Copy the task's images to a file with no name on disk. The job has checked them against their checksums."""
    with TemporaryFile() as file:
        members = []
        for some in blocks(len(task.images), _RANGES_A_READ):
            ranges = [(image.span.start, image.span.length) for image in task.images[some]]
            for image, packed in zip(task.images[some], blobs.read_ranges(task.key, ranges), strict=True):
                is_deflated = image.span.is_deflated
                content = (
                    zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, image.size + 1) if is_deflated else packed
                )
                opener = partial(open_range, file, file.tell(), file.write(content))
                members.append(Member(image.name, image.size, opener, bit_depth=bit_depth))
        file.flush()
        yield members
