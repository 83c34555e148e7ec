"""One pass over the probe images. Only those that the cache lacks are decoded: once, for every network."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.contract.report import CacheUse, Notice, SkippedImage
from uace.errors import UaceError
from uace_service.formats.archive import Member
from uace_service.settings import Settings
from uace_workers.cache import Cache, Shelf, digest
from uace_workers.images.decoding import decode_with_traits, pixel_limit, read_bytes
from uace_workers.images.left_out import assumptions
from uace_workers.images.prefetch import in_order
from uace_workers.images.unreadable import Trait, Unreadable
from uace_workers.sharing.passes import Pass, Rest

if TYPE_CHECKING:
    from torch import Tensor

# A tensor, or tensors by name: whichever the network that prepared it takes.
Prepared = Any
# A picture's pixel digest, what is wrong with it and what was assumed, and its input for each queue that lacks it.
_Decoded = tuple[tuple[bytes, str, Trait], Mapping[int, Prepared]]


@dataclass(frozen=True)
class LoadedReader:
    """A loaded network: how it prepares a picture, and how it turns a batch into named arrays."""

    prepare: Callable[[Image.Image], Prepared]
    run: Callable[[Prepared], Mapping[str, "Tensor"]]
    device: str
    may_fork: bool = True
    """Whether `prepare` can run in a forked process. A user's own transform might use the GPU."""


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
    warnings: list[Notice]
    """What decoding had to assume."""


class _Pictures:
    """A record of each file's pixel digest, or of the reason that the file is unreadable."""

    def __init__(
        self, members: Sequence[Member], cache: Cache, settings: Settings, part: str, *, is_shard: bool = False
    ) -> None:
        self._members, self._settings, self._part = members, settings, part
        self.keys: list[bytes] = []
        self.problems: dict[int, str] = {}
        for row, member in enumerate(members):
            try:
                key = digest(read_bytes(member))
                self.keys.append(digest(key + bytes([member.bit_depth])) if member.bit_depth else key)
            except Unreadable as reason:
                self.keys.append(b"")
                self.problems[row] = str(reason)
        self.shelf = cache.shelf(
            "pictures", pixel_limit(settings), self.keys, [True] * len(members) if is_shard else None
        )
        self.first_with: dict[bytes, int] = {}
        for row in np.flatnonzero(self.shelf.known).tolist():
            self._note(row)
        self._check_share()

    def record(self, row: int, pixels: bytes, problem: str, traits: Trait) -> None:
        if not self.shelf.known[row]:
            verdict = {"pixels": np.frombuffer(pixels, np.uint8)[None], "problem": np.array([problem.encode()], "S200")}
            self.shelf.add([row], verdict | {"traits": np.array([traits], np.uint8)})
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

    def __init__(self, network: LoadedReader, shelf: Shelf, settings: Settings) -> None:
        from uace_workers.devices import Batches

        self.network, self.shelf, self.size = network, shelf, settings.images_a_batch(network.device)
        self.run = Batches(network.run, self.size)
        self._waiting: dict[int, Prepared] = {}

    def add(self, row: int, prepared: Prepared) -> None:
        self._waiting[row] = prepared
        if len(self._waiting) == self.size:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self.shelf.add(list(self._waiting), self.run(list(self._waiting.values())))
            self._waiting = {}


def _decoded(
    members: Sequence[Member], rows: Sequence[int], queues: Sequence[_Queue], settings: Settings
) -> Generator[_Decoded, None, None]:
    """Decode these rows ahead of the networks. They were read before, so a failure to read is not the image's fault."""

    def prepare(source: tuple[int, bytes]) -> _Decoded:
        row, content = source
        try:
            image, traits = decode_with_traits(content, settings, members[row].bit_depth)
        except Unreadable as reason:
            return (digest(b""), str(reason), Trait.NONE), {}
        inputs = {at: queue.network.prepare(image) for at, queue in enumerate(queues) if not queue.shelf.known[row]}
        return (digest(b"%d " % image.width + image.tobytes()), "", traits), inputs

    def read(row: int) -> tuple[int, bytes]:
        return row, read_bytes(members[row])

    on_cpu = any(queue.network.device == "cpu" for queue in queues)
    if queues and not on_cpu and all(queue.network.may_fork for queue in queues):
        from uace_workers.images import decoder_processes

        if processes := decoder_processes.worth_starting(len(rows)):
            return decoder_processes.in_order(map(read, rows), prepare, processes)
    return in_order(rows, lambda row: prepare(read(row)), settings.images_a_batch("cpu"), networks_on_cpu=on_cpu)


def _run_and_forget(members: Sequence[Member], rows: list[int], queues: Sequence[_Queue], settings: Settings) -> None:
    """Only the time counts. Kept, these outputs would shift the batches of the rest."""
    for _, inputs in _decoded(members, rows, queues, settings):
        for place, prepared in inputs.items():
            queues[place].run([prepared])


def _fill(
    members: Sequence[Member],
    pictures: _Pictures,
    readers: Sequence[Reader],
    shelves: Sequence[Shelf],
    settings: Settings,
    on_progress: Callable[[int, int], None],
    shared: Pass,
) -> None:
    """Compute the rows that the shelves lack."""
    complete = np.all([shelf.known for shelf in (pictures.shelf, *shelves)], axis=0)
    todo = [row for row in np.flatnonzero(~complete).tolist() if pictures.usable(row)]
    lacking = [(reader, shelf) for reader, shelf in zip(readers, shelves, strict=True) if not shelf.known[todo].all()]
    queues: list[_Queue] = []

    def save() -> None:
        for queue in queues:
            queue.finish()
        for shelf in (pictures.shelf, *shelves):
            shelf.save()

    def rest(done: int) -> Rest:
        """Save what is done, and return what is not."""
        save()
        each = [[not shelf.known[row] for _, shelf in lacking] for row in todo[done:]]
        kinds = [reader.kind for reader, _ in lacking]
        return Rest([members[row] for row in todo[done:]], each, {"readers": kinds}, len(members))

    if not lacking or any(reader.identity is None for reader, _ in lacking):
        shared = Pass()
    shared.before_loading(partial(rest, 0))
    queues += [_Queue(reader.load(), shelf, settings) for reader, shelf in lacking]
    shared.start([queue.network.device for queue in queues])
    unit = max((queue.size for queue in queues), default=1)
    shared.try_out(partial(_run_and_forget, members, todo[:1], queues, settings), len(todo), unit, partial(rest, 0))

    on_progress(len(members) - len(todo), len(members))
    with closing(_decoded(members, todo, queues, settings)) as decoded:
        for done, (row, (verdict, inputs)) in enumerate(zip(todo, decoded, strict=True), 1):
            pictures.record(row, *verdict)
            for place, prepared in inputs.items() if pictures.usable(row) else ():
                queues[place].add(row, prepared)
            if done % settings.images_a_batch("cpu") == 0:
                on_progress(len(members) - len(todo) + done, len(members))
            shared.after(done, len(todo) - done, unit, partial(rest, done))
    save()


def read_shard(
    members: Sequence[Member],
    readers: Sequence[Reader],
    lacking: Sequence[Sequence[bool]],
    cache: Cache,
    settings: Settings,
    on_progress: Callable[[int, int], None],
) -> None:
    """Put in the cache the rows that each reader is `lacking`. It is for the job to judge how many are unreadable."""
    lenient = settings.model_copy(update={"max_unreadable_share": 1})
    pictures = _Pictures(members, cache, lenient, "dataset", is_shard=True)
    shelves = [
        cache.shelf(reader.kind, reader.identity, pictures.keys, rows)
        for reader, rows in zip(readers, lacking, strict=True)
    ]
    _fill(members, pictures, readers, shelves, settings, on_progress, Pass())


def read_images(
    members: Sequence[Member],
    readers: Sequence[Reader],
    cache: Cache,
    settings: Settings,
    on_progress: Callable[[int, int], None] = lambda *_: None,
    part: str = "dataset",
    shared: Pass | None = None,
) -> Outputs:
    on_progress(len(members) if shared and shared.was_split else 0, len(members))
    pictures = _Pictures(members, cache, settings, part)
    shelves = [cache.shelf(reader.kind, reader.identity, pictures.keys) for reader in readers]
    _fill(members, pictures, readers, shelves, settings, on_progress, shared or Pass())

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
    names = [members[row].name for row in kept]
    warnings = list(assumptions(names, arrays.pop("traits", np.empty(0, np.uint8))))
    return Outputs(names, arrays, pictures.unreadable(), duplicates, use, warnings)
