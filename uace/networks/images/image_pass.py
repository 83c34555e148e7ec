"""One pass of the probe images through the networks. Only uncached images are decoded, once for all networks."""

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
from uace.inputs.archive import Member
from uace.networks.cache import Cache, CachedRows, digest
from uace.networks.images.decoding import decode_with_traits, pixel_limit, read_bytes, turned_by
from uace.networks.images.kept_inputs import Decoded, KeptInputs
from uace.networks.images.left_out import assumptions
from uace.networks.images.prefetch import in_order
from uace.networks.images.sketches import sketch
from uace.networks.images.unreadable import DecodingFlag, Unreadable
from uace.running.passes import Pass, RemainingItems
from uace.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

# A network's input for one image: a tensor, or tensors by name.
Prepared = Any
_Record = Mapping[str, NDArray[Any]]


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
    """A network that is loaded only on a cache miss. `kind` and `identity` locate its outputs in the cache."""

    kind: str
    identity: object
    load: Callable[[], LoadedReader]


@dataclass(frozen=True)
class Outputs:
    names: list[str]
    arrays: dict[str, NDArray[Any]]
    """Arrays by name, with one row for each of `names`. `pixels` is the SHA-256 of the decoded picture.

    `grey` and `colours` are its `sketch`.
    """
    unreadable: list[SkippedImage]
    duplicates: list[SkippedImage]
    cache: dict[str, CacheUse]
    warnings: list[Notice]
    """Warnings about the assumptions that decoding made."""


class _Pictures:
    """Each file's pixel digest and tiny copy (for finding near-duplicates), or the reason that it is unreadable."""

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
        self.cached = cache.lookup(
            "pictures", pixel_limit(settings), self.keys, [True] * len(members) if is_shard else None
        )
        self.first_with: dict[bytes, int] = {}
        for row in np.flatnonzero(self.cached.known).tolist():
            self._note(row)
        self._check_share()

    def record(self, row: int, record: _Record) -> None:
        if not self.cached.known[row]:
            self.cached.add([row], {name: array[None] for name, array in record.items()})
            self._note(row)
            self._check_share()

    def _note(self, row: int) -> None:
        if problem := self.cached.arrays["problem"][row]:
            self.problems[row] = problem.decode(errors="ignore")
        else:
            self.first_with[self._pixels(row)] = min(row, self.first_with.get(self._pixels(row), row))

    def _pixels(self, row: int) -> bytes:
        return self.cached.arrays["pixels"][row].tobytes()

    def original(self, row: int) -> int:
        """Return the first row known to have this row's pixels, or the row itself if it is not decoded yet."""
        return self.first_with[self._pixels(row)] if self.cached.known[row] else row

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

    def __init__(self, reader: Reader, cached: CachedRows, settings: Settings) -> None:
        from uace.networks.devices import Batches

        self.kind = reader.kind
        self.network = network = reader.load()
        self.cached = cached
        self.size = settings.images_a_batch(network.device)
        self.run = Batches(network.run, self.size)
        self._waiting: dict[int, Prepared] = {}

    def add(self, row: int, prepared: Prepared) -> None:
        self._waiting[row] = prepared
        if len(self._waiting) == self.size:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self.cached.add(list(self._waiting), self.run(list(self._waiting.values())))
            self._waiting = {}


def _record(image: Image.Image, traits: DecodingFlag, problem: str = "") -> _Record:
    return {
        "pixels": np.frombuffer(digest(b"%d " % image.width + image.tobytes()), np.uint8),
        "problem": np.array(problem.encode(), "S200"),
        "traits": np.array(traits, np.uint8),
        **sketch(image),
    }


def _decoded(
    members: Sequence[Member], rows: Sequence[int], queues: Sequence[_Queue], kept: KeptInputs, settings: Settings
) -> Generator[Decoded, None, None]:
    """Decode these rows ahead of the networks. Each file was read once already, so a read error here fails the job."""

    def steps_for(row: int) -> dict[str, Callable[[Image.Image], Prepared]]:
        return {queue.kind: queue.network.prepare for queue in queues if not queue.cached.known[row]}

    def prepare(source: tuple[int, bytes]) -> Decoded:
        row, content = source
        try:
            image, traits = decode_with_traits(content, settings, members[row].bit_depth)
        except Unreadable as reason:
            return Decoded((1, 1), 1, _record(Image.new("RGB", (1, 1)), DecodingFlag.NONE, str(reason)), {})
        inputs = {kind: step(image) for kind, step in {**kept.steps_ahead(image), **steps_for(row)}.items()}
        return Decoded(image.size, turned_by(image), _record(image, traits), inputs)

    def read(row: int) -> tuple[int, bytes]:
        return row, read_bytes(members[row])

    def kept_or_prepared(row: int) -> Decoded:
        found = kept.get(members[row].name, steps_for(row))
        return found if found and found.record else prepare(read(row))

    on_cpu = any(queue.network.device == "cpu" for queue in queues)
    if queues and not on_cpu and all(queue.network.may_fork for queue in queues):
        from uace.networks.images import decoder_processes

        if processes := decoder_processes.worth_starting(sum(members[row].name not in kept for row in rows)):
            return decoder_processes.in_order(map(read, rows), prepare, processes)
    return in_order(rows, kept_or_prepared, settings.images_a_batch("cpu"), networks_on_cpu=on_cpu)


def _fill(
    members: Sequence[Member],
    pictures: _Pictures,
    readers: Sequence[Reader],
    all_cached: Sequence[CachedRows],
    settings: Settings,
    on_progress: Callable[[int, int], None],
    shared: Pass,
    kept: KeptInputs,
) -> None:
    """Decode the images whose outputs are not cached, run the networks on them, and cache the results."""
    complete = np.all([cached.known for cached in (pictures.cached, *all_cached)], axis=0)
    todo = [row for row in np.flatnonzero(~complete).tolist() if pictures.usable(row)]
    lacking = [
        (reader, cached) for reader, cached in zip(readers, all_cached, strict=True) if not cached.known[todo].all()
    ]
    queues: list[_Queue] = []

    def save() -> None:
        for queue in queues:
            queue.finish()
        for cached in (pictures.cached, *all_cached):
            cached.save()

    def rest(done: int) -> RemainingItems:
        """Save the finished rows, and describe the remaining ones for shards."""
        save()
        each = [[not cached.known[row] for _, cached in lacking] for row in todo[done:]]
        kinds = [reader.kind for reader, _ in lacking]
        return RemainingItems([members[row] for row in todo[done:]], each, {"readers": kinds}, len(members))

    def wanting(row: int, decoded: Decoded) -> list[_Queue]:
        return [queue for queue in queues if queue.kind in decoded.inputs and not queue.cached.known[row]]

    def time_one() -> None:
        """Run the first row and forget its outputs. Keeping them would change how the other rows are batched."""
        (decoded,) = _decoded(members, todo[:1], queues, kept, settings)
        for queue in wanting(todo[0], decoded):
            queue.run([decoded.inputs[queue.kind]])

    if not lacking or any(reader.identity is None for reader, _ in lacking):
        shared = Pass()
    shared.before_loading(partial(rest, 0))
    queues += [_Queue(reader, cached, settings) for reader, cached in lacking]
    shared.start([queue.network.device for queue in queues])
    unit = max((queue.size for queue in queues), default=1)
    shared.try_out(time_one, len(todo), unit, partial(rest, 0))

    on_progress(len(members) - len(todo), len(members))
    with closing(_decoded(members, todo, queues, kept, settings)) as all_decoded:
        for done, (row, decoded) in enumerate(zip(todo, all_decoded, strict=True), 1):
            pictures.record(row, decoded.record)
            if pictures.usable(row):
                kept.put(members[row].name, decoded)
                for queue in wanting(row, decoded):
                    queue.add(row, decoded.inputs[queue.kind])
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
    """Run one shard: compute and cache the `lacking` rows. The job checks the share of unreadable images later."""
    lenient = settings.model_copy(update={"max_unreadable_share": 1})
    pictures = _Pictures(members, cache, lenient, "dataset", is_shard=True)
    all_cached = [
        cache.lookup(reader.kind, reader.identity, pictures.keys, rows)
        for reader, rows in zip(readers, lacking, strict=True)
    ]
    _fill(members, pictures, readers, all_cached, settings, on_progress, Pass(), KeptInputs())


def read_images(
    members: Sequence[Member],
    readers: Sequence[Reader],
    cache: Cache,
    settings: Settings,
    on_progress: Callable[[int, int], None] = lambda *_: None,
    part: str = "dataset",
    shared: Pass | None = None,
    kept_inputs: KeptInputs | None = None,
) -> Outputs:
    on_progress(len(members) if shared and shared.was_split else 0, len(members))
    pictures = _Pictures(members, cache, settings, part)
    all_cached = [cache.lookup(reader.kind, reader.identity, pictures.keys) for reader in readers]
    _fill(members, pictures, readers, all_cached, settings, on_progress, shared or Pass(), kept_inputs or KeptInputs())

    kept = [row for row in range(len(members)) if pictures.usable(row)]
    arrays = {name: array[kept] for cached in (pictures.cached, *all_cached) for name, array in cached.arrays.items()}
    arrays.pop("problem", None)
    duplicates = [
        SkippedImage(name=member.name, reason=f"it is a duplicate of {members[pictures.original(row)].name}")
        for row, member in enumerate(members)
        if row not in pictures.problems and not pictures.usable(row)
    ]
    use = {
        reader.kind: CacheUse(hits=(hits := int(cached.hit[kept].sum())), misses=len(kept) - hits)
        for reader, cached in zip(readers, all_cached, strict=True)
        if reader.identity is not None
    }
    names = [members[row].name for row in kept]
    warnings = list(assumptions(names, arrays.pop("traits", np.empty(0, np.uint8))))
    return Outputs(names, arrays, pictures.unreadable(), duplicates, use, warnings)
