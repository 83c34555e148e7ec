"""The cache of network outputs. It lives in the storage, and is keyed by the content of the inputs.

    cache/<owner>/<kind>/<identity>-<rows>-<sources>-<writer>-<SHA-256 of the file>

The identity is a digest of everything besides the input that determines an output: weights, preprocessing, precision,
library versions and `VERSION`. A file holds the SHA-256 of each row's input, followed by an .npz of the rows. Files are
immutable, so workers need no locks. Owners share nothing, because a cache hit would reveal to one what another had
uploaded. A cache failure only costs time, and never fails a job.

The sources are the uploads that a file was computed from: each of the job's uploads that can hold images, and any other
that the identity names, such as the checkpoint. The service deletes the file when the last job that uses one of those
uploads is deleted. So a job that finds its images in a file with other sources copies those rows into a file of its
own.
"""

import hashlib
import io
import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obstore.exceptions import BaseError

from uace.contract.parts import Part
from uace.networks.versions import NETWORK_LIBRARIES, installed
from uace.running.work import Work
from uace.settings import Settings
from uace.storage import cache_upkeep
from uace.storage.blobs import Entry, copied_bytes, open_blobs
from uace.storage.cache_upkeep import CacheName, short_ids

Arrays = Mapping[str, NDArray[Any]]
# Raise this whenever a change to decoding, preprocessing, a forward pass or an attribution alters a cached number.
VERSION = 5
_KEY_BYTES = 32
_FILE_BYTES = 32_000_000
_FIRST_SAVE_SECONDS = 3
_REFRESH_SECONDS = 600
_INDEXES_KEPT = 100_000
# These parts hold no images, so a job that changes only them shares the last job's files without copying.
_WITHOUT_IMAGES: set[Part] = {"model", "activations", "concepts", "annotations", "labels", "expected"}
# The bytes that this process has written to each cache since it last trimmed it.
_untrimmed: dict[str, float] = {}
# The keys in each file that this process has looked at. Files never change.
_indexes: dict[str, bytes] = {}
log = logging.getLogger(__name__)


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


@contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # Another process evicted the file.
    except (OSError, BaseError) as error:
        log.warning("The cache failed, and the job goes on without it: %s", error)


@dataclass(frozen=True)
class _Location:
    """Where a `CachedRows` is saved."""

    folder: str
    identity: str
    sources: frozenset[str]


class Cache:
    """One owner's part of the cache. Files written without `inputs` belong to no job, and stay until evicted."""

    def __init__(
        self,
        owner: str,
        settings: Settings,
        writer: str = "",
        inputs: Mapping[Part, str] | None = None,
        room_bytes: float = math.inf,
    ) -> None:
        self._owner = owner
        self._settings = settings
        self._writer = writer
        self._inputs = inputs or {}
        self._most_bytes = min(settings.cache_bytes, room_bytes)
        self._room_bytes = room_bytes
        self._blobs = cache_upkeep.open_cache(settings)

    @classmethod
    def of(cls, work: Work[Any]) -> "Cache":
        """Open the cache for a job. Rows that the job's current attempt wrote, on any worker, do not count as hits."""
        writer = digest(f"{work.id} {work.attempt}".encode()).hex()[:12] if work.id else ""
        return cls(work.owner, work.settings, writer, None if work.is_local else work.inputs, work.room_bytes)

    def lookup(
        self, kind: str, identity: object, keys: Sequence[bytes], lacking: Sequence[bool] | None = None
    ) -> "CachedRows":
        """Return a row for each key, filled in where the cache has it. If `identity` is None, nothing is cached.

        A shard passes `lacking`, the rows that it must compute. Nothing is read then, and the other rows are marked as
        known but hold no data.
        """
        if identity is None or not self._settings.cache_bytes:
            return CachedRows(self, None, keys)
        described = json.dumps([identity, VERSION, installed(*NETWORK_LIBRARIES)], sort_keys=True)
        folder = f"{cache_upkeep.PREFIX}/{self._owner}/{kind}"
        place = _Location(folder, digest(described.encode()).hex(), self._sources(described))
        cached = CachedRows(self, place, keys)
        if lacking is not None:
            cached.known = ~np.array(lacking, dtype=bool)
            return cached
        with _optional():
            self._fill(cached, place)
        return cached

    def _sources(self, identity: str) -> frozenset[str]:
        sources = [
            artifact_id
            for part, artifact_id in self._inputs.items()
            if part not in _WITHOUT_IMAGES or artifact_id in identity
        ]
        # A job with no images can still embed texts, and those embeddings must be deleted with the job too.
        return short_ids(sources or self._inputs.values())

    def _fill(self, cached: "CachedRows", place: _Location) -> None:
        if len(_indexes) > _INDEXES_KEPT:
            _indexes.clear()
        listed = self._blobs.entries(place.folder, f"{place.identity}-")
        files = [(entry, name) for entry in listed if (name := CacheName.of(entry.key))]
        # Files that need no copying come first, and of those the newest.
        files.sort(key=lambda file: (not file[1].sources <= place.sources, -file[0].written))
        with ThreadPoolExecutor(16) as pool:
            for start in range(0, len(files), 64):
                some = files[start : start + 64]
                unread = [(entry, name) for entry, name in some if entry.key not in _indexes]
                list(pool.map(lambda file: self._read_index(*file), unread))
                for entry, name in some:
                    if cached.lacks_any(_split_keys(_indexes.get(entry.key, b""))):
                        with _optional():
                            self._take(entry, name, cached, place)
                if cached.known.all():
                    return

    def _read_index(self, entry: Entry, name: CacheName) -> None:
        with _optional():
            _indexes[entry.key] = self._blobs.read(entry.key, min(entry.size, name.rows * _KEY_BYTES))

    def _take(self, entry: Entry, name: CacheName, cached: "CachedRows", place: _Location) -> None:
        content = self._blobs.read(entry.key, entry.size)
        if name.checksum != digest(content).hex():
            log.warning("The cache entry %s is damaged, and will be computed again", entry.key)
            self._blobs.delete(entry.key)
            return
        keys = _split_keys(content[: name.rows * _KEY_BYTES])
        with np.load(io.BytesIO(content[name.rows * _KEY_BYTES :])) as packed:
            arrays = dict(packed)
        is_own = bool(self._writer) and name.writer == self._writer
        taken = cached.fill(keys, arrays, is_hit=not is_own)
        if not name.sources <= place.sources:
            rows = {field: array[taken] for field, array in arrays.items()}
            self._put(place, [keys[at] for at in taken], rows, writer="")
        elif time.time() - entry.written > _REFRESH_SECONDS:
            # Rewriting is the only way to mark an object in a bucket as recently used.
            self._blobs.put(entry.key, io.BytesIO(content))

    def write(self, place: _Location, keys: Sequence[bytes], arrays: Arrays) -> None:
        with _optional():
            self._put(place, keys, arrays, self._writer)

    def _put(self, place: _Location, keys: Sequence[bytes], arrays: Arrays, writer: str) -> None:
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        content = b"".join(keys) + packed.getvalue()
        if len(content) > self._most_bytes:
            return
        name = CacheName(place.identity, len(keys), place.sources, writer, digest(content).hex())
        key = f"{place.folder}/{name}"
        self._blobs.put(key, io.BytesIO(content))
        _indexes.pop(key, None)  # The new file may replace a damaged one, whose index is stale.
        self._trim_if_due(len(content))

    def _trim_if_due(self, written: int) -> None:
        """Evict old files on the first write, then after each 1% of the size limit, since eviction lists all files."""
        place = repr((self._settings.cache_dir, self._settings.storage_url, self._settings.data_dir))
        _untrimmed[place] = _untrimmed.get(place, math.inf) + written
        if _untrimmed[place] > min(self._most_bytes, self._blobs.free_bytes()) / 100:
            _untrimmed[place] = 0
            cache_upkeep.trim(self._blobs, self._settings, self._room_of)

    def _room_of(self, owner: str) -> float:
        """Return the quota's room for an owner's cache. A job knows only its own, and the service trims the others."""
        if owner != self._owner or math.isinf(self._room_bytes):
            return math.inf
        return self._room_bytes - copied_bytes(open_blobs(self._settings), owner)


def _split_keys(index: bytes) -> list[bytes]:
    return [index[start : start + _KEY_BYTES] for start in range(0, len(index), _KEY_BYTES)]


class CachedRows:
    """Named arrays with one row for each key. `known` marks the filled rows, and `hit` those from the cache.

    Compute the missing rows and `add` them. They are saved periodically, and `save` writes the rest.
    """

    def __init__(self, owner: Cache, place: _Location | None, keys: Sequence[bytes]) -> None:
        self._cache = owner
        self._place = place
        self._keys = keys
        self.arrays: dict[str, NDArray[Any]] = {}
        self.known = np.zeros(len(keys), dtype=bool)
        self.hit = self.known.copy()
        self._lacking: dict[bytes, list[int]] = defaultdict(list)
        for row, key in enumerate(keys):
            self._lacking[key].append(row)
        self._unsaved: list[int] = []
        self._opened = self._saved = time.monotonic()

    def lacks_any(self, keys: Sequence[bytes]) -> bool:
        return not self._lacking.keys().isdisjoint(keys)

    def fill(self, keys: Sequence[bytes], arrays: Arrays, *, is_hit: bool) -> list[int]:
        """Copy the missing rows from `arrays`, whose rows `keys` identify. Return the indices of the keys used."""
        pairs = [(row, place) for place, key in enumerate(keys) for row in self._lacking.pop(key, ())]
        rows, places = [row for row, _ in pairs], [place for _, place in pairs]
        self._set(rows, {name: array[places] for name, array in arrays.items()})
        self.hit[rows] = is_hit
        return sorted(set(places))

    def _set(self, rows: Sequence[int], arrays: Arrays) -> None:
        for name, array in arrays.items():
            if name not in self.arrays:
                self.arrays[name] = np.zeros((len(self.known), *array.shape[1:]), array.dtype)
            self.arrays[name][rows] = array
        self.known[rows] = True

    def add(self, rows: Sequence[int], arrays: Arrays) -> None:
        self._set(rows, arrays)
        self._unsaved += rows
        # Save at growing intervals. That keeps the files few, and a crash loses at most a tenth of the work.
        due = max(_FIRST_SAVE_SECONDS, (self._saved - self._opened) / 10)
        size = len(self._unsaved) * sum(array[0].nbytes for array in self.arrays.values())
        if time.monotonic() - self._saved > due or size > _FILE_BYTES:
            self.save()

    def save(self) -> None:
        if self._unsaved and self._place:
            arrays = {name: array[self._unsaved] for name, array in self.arrays.items()}
            self._cache.write(self._place, [self._keys[row] for row in self._unsaved], arrays)
        self._unsaved, self._saved = [], time.monotonic()
