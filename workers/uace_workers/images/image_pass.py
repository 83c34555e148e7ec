"""One pass over the probe images. Only those that the cache lacks are decoded: once, for every network."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.contract.report import CacheUse, SkippedImage
from uace.errors import UaceError
from uace_service.formats.archive import Member
from uace_service.settings import Settings
from uace_workers.cache import Cache, Shelf, digest
from uace_workers.images.decoding import Unreadable, decode, pixel_limit, read_bytes
from uace_workers.images.prefetch import in_order

if TYPE_CHECKING:
    from torch import Tensor

# A tensor, or tensors by name: whichever the network that prepared it takes.
Prepared = Any


@dataclass(frozen=True)
class LoadedReader:
    """A loaded network: how it prepares a picture, and how it turns a batch into named arrays."""

    prepare: Callable[[Image.Image], Prepared]
    run: Callable[[Prepared], Mapping[str, "Tensor"]]
    device: str


@dataclass(frozen=True)
class Reader:
    """A network that may not have to be loaded. `kind` and `identity` find its outputs in the cache."""

    kind: str
    identity: object
    load: Callable[[], LoadedReader]


@dataclass(frozen=True)
class Outputs:
    names: list[str]
    arrays: dict[str, NDArray[Any]]
    """Arrays by name, with one row for each of `names`. `pixels` is the SHA-256 of the decoded picture."""
    unreadable: list[SkippedImage]
    duplicates: list[SkippedImage]
    cache: dict[str, CacheUse]


class _Pictures:
    """A record of each file's pixel digest, or of the reason that the file is unreadable."""

    def __init__(self, members: Sequence[Member], cache: Cache, settings: Settings, part: str) -> None:
        self._members, self._settings, self._part = members, settings, part
        self.keys: list[bytes] = []
        self.problems: dict[int, str] = {}
        for row, member in enumerate(members):
            try:
                self.keys.append(digest(read_bytes(member)))
            except Unreadable as reason:
                self.keys.append(b"")
                self.problems[row] = str(reason)
        self.shelf = cache.shelf("pictures", pixel_limit(settings), self.keys)
        self.first_with: dict[bytes, int] = {}
        for row in np.flatnonzero(self.shelf.known).tolist():
            self._note(row)
        self._check_share()

    def record(self, row: int, pixels: bytes, problem: str) -> None:
        if not self.shelf.known[row]:
            verdict = {"pixels": np.frombuffer(pixels, np.uint8)[None], "problem": np.array([problem.encode()], "S200")}
            self.shelf.add([row], verdict)
            self._note(row)
            self._check_share()

    def _note(self, row: int) -> None:
        if problem := self.shelf.arrays["problem"][row]:
            self.problems[row] = problem.decode(errors="ignore")
        else:
            self.first_with[self._pixels(row)] = min(row, self.first_with.get(self._pixels(row), row))

    def _pixels(self, row: int) -> bytes:
        return self.shelf.arrays["pixels"][row].tobytes()

    def original(self, row: int) -> int:
        """Return the first row known to have this row's pixels, or the row itself if it is not decoded yet."""
        return self.first_with[self._pixels(row)] if self.shelf.known[row] else row

    def usable(self, row: int) -> bool:
        """Return whether the image is, as far as is known yet, readable and no duplicate of an earlier one."""
        return row not in self.problems and self.original(row) == row

    def unreadable(self) -> list[SkippedImage]:
        return [SkippedImage(name=self._members[row].name, reason=why) for row, why in sorted(self.problems.items())]

    def _check_share(self) -> None:
        if len(self.problems) > self._settings.max_unreadable_share * len(self._members):
            examples = "; ".join(f"{image.name!r}: {image.reason}" for image in self.unreadable()[:3])
            raise UaceError(
                "too_many_unreadable",
                f"At least {len(self.problems):,} of {len(self._members):,} images are unreadable, which is over "
                f"{self._settings.max_unreadable_share:.0%} (UACE_MAX_UNREADABLE_SHARE). Repair or remove them. "
                f"{examples}.",
                self._part,
            )


class _Queue:
    """Prepared pictures that wait for a network's next batch."""

    def __init__(self, network: LoadedReader, shelf: Shelf, size: int) -> None:
        from uace_workers.devices import Batches

        self.network, self.shelf, self._size = network, shelf, size
        self._run = Batches(network.run, size)
        self._waiting: dict[int, Prepared] = {}

    def add(self, row: int, prepared: Prepared) -> None:
        self._waiting[row] = prepared
        if len(self._waiting) == self._size:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self.shelf.add(list(self._waiting), self._run(list(self._waiting.values())))
            self._waiting = {}


def read_images(
    members: Sequence[Member],
    readers: Sequence[Reader],
    cache: Cache,
    settings: Settings,
    on_progress: Callable[[int, int], None] = lambda *_: None,
    part: str = "dataset",
) -> Outputs:
    on_progress(0, len(members))
    pictures = _Pictures(members, cache, settings, part)
    shelves = [cache.shelf(reader.kind, reader.identity, pictures.keys) for reader in readers]
    complete = np.all([shelf.known for shelf in (pictures.shelf, *shelves)], axis=0)
    todo = [row for row in np.flatnonzero(~complete).tolist() if pictures.usable(row)]
    queues = [
        _Queue(reader.load(), shelf, settings.batch_size)
        for reader, shelf in zip(readers, shelves, strict=True)
        if not shelf.known[todo].all()
    ]

    def prepare(row: int) -> tuple[bytes, str, list[tuple[_Queue, Prepared]]]:
        content = read_bytes(members[row])  # It was read before, so a failure now says nothing about the image.
        try:
            image = decode(content, settings)
        except Unreadable as reason:
            return digest(b""), str(reason), []
        inputs = [(queue, queue.network.prepare(image)) for queue in queues if not queue.shelf.known[row]]
        return digest(b"%d " % image.width + image.tobytes()), "", inputs

    on_cpu = any(queue.network.device == "cpu" for queue in queues)
    on_progress(len(members) - len(todo), len(members))
    with closing(in_order(todo, prepare, settings.batch_size, networks_on_cpu=on_cpu)) as decoded:
        for done, (row, (pixels, problem, inputs)) in enumerate(zip(todo, decoded, strict=True), 1):
            pictures.record(row, pixels, problem)
            for queue, prepared in inputs if pictures.usable(row) else ():
                queue.add(row, prepared)
            if done % settings.batch_size == 0:
                on_progress(len(members) - len(todo) + done, len(members))
    for queue in queues:
        queue.finish()
    for shelf in (pictures.shelf, *shelves):
        shelf.save()

    kept = [row for row in range(len(members)) if pictures.usable(row)]
    arrays = {name: array[kept] for shelf in (pictures.shelf, *shelves) for name, array in shelf.arrays.items()}
    arrays.pop("problem", None)
    duplicates = [
        SkippedImage(name=member.name, reason=f"it is a duplicate of {members[pictures.original(row)].name}")
        for row, member in enumerate(members)
        if row not in pictures.problems and not pictures.usable(row)
    ]
    use = {
        reader.kind: CacheUse(hits=(hits := int(shelf.hit[kept].sum())), misses=len(kept) - hits)
        for reader, shelf in zip(readers, shelves, strict=True)
        if reader.identity is not None
    }
    return Outputs([members[row].name for row in kept], arrays, pictures.unreadable(), duplicates, use)
