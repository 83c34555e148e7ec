"""Networks' outputs, kept in the storage under the content that they were computed from.

    cache/<owner>/<kind>/<identity>-<rows>-<mark of the job>-<SHA-256 of the file>

The identity is a digest of all that decides an output, apart from its input: weights, preprocessing,
precision, library versions and `VERSION`. A file has the SHA-256 of each row's input,
then an .npz of the rows. Files are never changed, so workers need no locks. Owners share nothing,
or a hit would tell one what another had sent. Whatever goes wrong here costs only time.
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
from typing import Any

import numpy as np
from numpy.typing import NDArray
from obstore.exceptions import BaseError

from uace_service import cache_upkeep
from uace_service.blobs import Entry
from uace_service.settings import Settings
from uace_workers.versions import NETWORK_LIBRARIES, installed
from uace_workers.work import Work

Arrays = Mapping[str, NDArray[Any]]
# Raise it with any change to decoding, preprocessing, a network's pass or an attribution that moves a cached number.
VERSION = 2
_KEY_BYTES = 32
_FILE_BYTES = 32_000_000
_FIRST_SAVE_SECONDS = 3
_REFRESH_SECONDS = 600
_INDEXES_KEPT = 100_000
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
        pass  # Another process trimmed it.
    except (OSError, BaseError) as error:
        log.warning("The cache failed, and the job goes on without it: %s", error)


class Cache:
    """One owner's part of the cache."""

    def __init__(self, owner: str, settings: Settings, mark: str = "") -> None:
        self._owner, self._settings, self._mark = owner, settings, mark
        self._blobs = cache_upkeep.open_cache(settings)

    @classmethod
    def of(cls, work: Work[Any]) -> "Cache":
        """Open it for a job. What this attempt wrote itself, on whichever worker, does not count as a hit."""
        mark = digest(f"{work.id} {work.attempt}".encode()).hex()[:12] + "-" if work.id else ""
        return cls(work.owner, work.settings, mark)

    def shelf(
        self, kind: str, identity: object, keys: Sequence[bytes], lacking: Sequence[bool] | None = None
    ) -> "Shelf":
        """Return a shelf with a row for each key, filled where the cache has it. With no `identity`, none is kept.

        A shard is told which rows are `lacking`. It reads nothing, and the other rows only count as known.
        """
        if identity is None or not self._settings.cache_bytes:
            return Shelf(self, None, keys)
        described = json.dumps([identity, VERSION, installed(*NETWORK_LIBRARIES)], sort_keys=True)
        shelf = Shelf(self, f"{cache_upkeep.PREFIX}/{self._owner}/{kind}/{digest(described.encode()).hex()}-", keys)
        if lacking is not None:
            shelf.known = ~np.array(lacking, dtype=bool)
            return shelf
        with _optional():
            self._fill(shelf)
        return shelf

    def _fill(self, shelf: "Shelf") -> None:
        assert shelf.prefix
        if len(_indexes) > _INDEXES_KEPT:
            _indexes.clear()
        folder, _, start_of_name = shelf.prefix.rpartition("/")
        entries = sorted(self._blobs.entries(folder, start_of_name), key=lambda entry: -entry.written)
        with ThreadPoolExecutor(16) as pool:
            for start in range(0, len(entries), 64):
                some = entries[start : start + 64]
                list(pool.map(self._read_index, [entry for entry in some if entry.key not in _indexes]))
                for entry in some:
                    if shelf.lacks_any(_split_keys(_indexes.get(entry.key, b""))):
                        with _optional():
                            self._take(entry, shelf)
                if shelf.known.all():
                    return

    def _read_index(self, entry: Entry) -> None:
        with _optional():
            _indexes[entry.key] = self._blobs.read(entry.key, min(entry.size, _index_bytes(entry)))

    def _take(self, entry: Entry, shelf: "Shelf") -> None:
        content = self._blobs.read(entry.key, entry.size)
        if not entry.key.endswith(digest(content).hex()):
            log.warning("The cache entry %s is damaged, and will be computed again", entry.key)
            self._blobs.delete(entry.key)
            return
        with np.load(io.BytesIO(content[_index_bytes(entry) :])) as arrays:
            is_own = bool(self._mark) and f"-{self._mark}" in entry.key
            shelf.fill(_split_keys(content[: _index_bytes(entry)]), dict(arrays), is_hit=not is_own)
        if time.time() - entry.written > _REFRESH_SECONDS:
            self._blobs.put(entry.key, io.BytesIO(content))  # A bucket has no other way to mark it as used.

    def write(self, prefix: str, keys: Sequence[bytes], arrays: Arrays) -> None:
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **arrays)
        content = b"".join(keys) + packed.getvalue()
        if len(content) <= self._settings.cache_bytes:
            with _optional():
                self._blobs.put(name := f"{prefix}{len(keys)}-{self._mark}{digest(content).hex()}", io.BytesIO(content))
                _indexes.pop(name, None)  # It may replace a damaged file.
                self._trim_if_due(len(content))

    def _trim_if_due(self, written: int) -> None:
        """Trim at this process's first write, and then for each hundredth of the limit: a trim walks all entries."""
        place = repr((self._settings.cache_dir, self._settings.storage_url, self._settings.data_dir))
        _untrimmed[place] = _untrimmed.get(place, math.inf) + written
        if _untrimmed[place] > self._settings.cache_bytes / 100:
            _untrimmed[place] = 0
            cache_upkeep.trim(self._blobs, self._settings)


def _index_bytes(entry: Entry) -> int:
    rows = entry.key.rpartition("/")[2].split("-")[1]
    return int(rows) * _KEY_BYTES if rows.isdecimal() else 0


def _split_keys(index: bytes) -> list[bytes]:
    return [index[start : start + _KEY_BYTES] for start in range(0, len(index), _KEY_BYTES)]


class Shelf:
    """Named arrays with one row for each key. Rows that are added are saved as the work goes on."""

    def __init__(self, owner: Cache, prefix: str | None, keys: Sequence[bytes]) -> None:
        self._cache, self.prefix, self._keys = owner, prefix, keys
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

    def fill(self, keys: Sequence[bytes], arrays: Arrays, *, is_hit: bool) -> None:
        pairs = [(row, place) for place, key in enumerate(keys) for row in self._lacking.pop(key, ())]
        rows, places = [row for row, _ in pairs], [place for _, place in pairs]
        self._set(rows, {name: array[places] for name, array in arrays.items()})
        self.hit[rows] = is_hit

    def _set(self, rows: Sequence[int], arrays: Arrays) -> None:
        for name, array in arrays.items():
            if name not in self.arrays:
                self.arrays[name] = np.zeros((len(self.known), *array.shape[1:]), array.dtype)
            self.arrays[name][rows] = array
        self.known[rows] = True

    def add(self, rows: Sequence[int], arrays: Arrays) -> None:
        self._set(rows, arrays)
        self._unsaved += rows
        # Ever longer intervals keep files few, and a crash loses a tenth of the work at most.
        due = max(_FIRST_SAVE_SECONDS, (self._saved - self._opened) / 10)
        size = len(self._unsaved) * sum(array[0].nbytes for array in self.arrays.values())
        if time.monotonic() - self._saved > due or size > _FILE_BYTES:
            self.save()

    def save(self) -> None:
        if self._unsaved and self.prefix:
            arrays = {name: array[self._unsaved] for name, array in self.arrays.items()}
            self._cache.write(self.prefix, [self._keys[row] for row in self._unsaved], arrays)
        self._unsaved, self._saved = [], time.monotonic()
