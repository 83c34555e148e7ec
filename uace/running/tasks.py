"""What a shard is to compute, and how it gets its own images without the rest of their archive."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from pydantic import BaseModel

from uace.contract.model import Preprocessing
from uace.inputs.archive import Member, Span, open_range
from uace.stats.columns import blocks
from uace.storage.blobs import Blobs

_RANGES_A_READ = 64


class Located(NamedTuple):
    name: str
    size: int
    span: Span


class Task(BaseModel):
    stage: str
    common: dict[str, Any]
    """The pass's data that is the same for all items."""
    each: list[Any]
    """The pass's data for each item of this shard."""
    steps: int
    """How many steps the shard adds to the job's progress."""
    key: str
    """The storage key of the file that contains the images."""
    images: list[Located]
    preprocess: Preprocessing | None = None
    """The preprocessing that the job found from `expected`, if it searched for one."""


def locate(members: Sequence[Member]) -> list[Located]:
    return [Located(member.name, member.size, member.locate()) for member in members if member.locate]


def pack(members: Sequence[Member], blobs: Blobs, key: str) -> list[Located]:
    """Concatenate these images' files into one blob under `key`, and return where each lies in it."""
    with TemporaryFile() as file:
        found = [Located(entry.name, entry.size, Span(file.tell(), file.write(entry.read()))) for entry in members]
        blobs.put(key, file)
    return found


@contextmanager
def fetch(task: Task, blobs: Blobs, bit_depth: int | None) -> Iterator[list[Member]]:
    """Copy the task's images to an anonymous temporary file. The job has already verified their checksums."""
    with TemporaryFile() as file:
        members = []
        for some in blocks(len(task.images), _RANGES_A_READ):
            ranges = [(image.span.start, image.span.length) for image in task.images[some]]
            for image, packed in zip(task.images[some], blobs.read_ranges(task.key, ranges), strict=True):
                content = packed
                if image.span.is_deflated:
                    content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, image.size + 1)
                opener = partial(open_range, file, file.tell(), file.write(content))
                members.append(Member(image.name, image.size, opener, bit_depth=bit_depth))
        file.flush()
        yield members
