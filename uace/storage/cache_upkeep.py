"""The cache's location, file names and eviction. `uace.networks.cache` reads and writes its contents."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from uace.settings import Settings
from uace.storage.blobs import Blobs, Folder, open_blobs
from uace.storage.permissions import storage_folder

PREFIX = "cache"
_NAME = re.compile(r"([0-9a-f]{64})-([0-9]+)-([0-9a-f.]*)-([0-9a-f]*)-([0-9a-f]{64})")
_NAME_WITHOUT_SOURCES = re.compile(r"[0-9a-f]{64}-[0-9]+-([0-9a-f]{12}-)?[0-9a-f]{64}")


@dataclass(frozen=True)
class CacheName:
    """The name of a file in `cache/<owner>/<kind>/`."""

    identity: str
    """A digest of everything that determines an output, apart from the image or text itself."""
    rows: int
    sources: frozenset[str]
    """The `short_ids` of the uploads that it was computed from. It is deleted once any of them has no job left."""
    writer: str
    """A digest of the job's attempt that computed the rows. It is empty if they were copied from another file."""
    checksum: str

    def __str__(self) -> str:
        return f"{self.identity}-{self.rows}-{'.'.join(sorted(self.sources))}-{self.writer}-{self.checksum}"

    @classmethod
    def of(cls, key: str) -> "CacheName | None":
        """Read the name at the end of a storage key. Return None if it has another form."""
        match = _NAME.fullmatch(key.rpartition("/")[2])
        if match is None:
            return None
        identity, rows, sources, writer, checksum = match.groups()
        return cls(identity, int(rows), frozenset(filter(None, sources.split("."))), writer, checksum)


def is_from_earlier_release(key: str) -> bool:
    """Return whether the name has the old form, without sources. No job reads such a file, so it can be deleted."""
    return _NAME_WITHOUT_SOURCES.fullmatch(key.rpartition("/")[2]) is not None


def short_ids(artifact_ids: Iterable[str]) -> frozenset[str]:
    """Shorten the ids so that several fit in a file name."""
    return frozenset(artifact_id.removeprefix("sha256:")[:12] for artifact_id in artifact_ids)


def open_cache(settings: Settings) -> Blobs:
    if settings.cache_dir is None:
        return open_blobs(settings)
    # Trimming deletes whatever it finds, so it gets a folder of its own under the one that a user names.
    root = settings.cache_dir.expanduser() / "uace"
    return Folder(root, storage_folder(root), settings)


def trim(blobs: Blobs, settings: Settings, room_of: Callable[[str], float] = lambda _: math.inf) -> None:
    """Evict the least recently used files until the rest fit, both in the cache and in the `room_of` their owner.

    Also delete those past retention, those in the old form, and those that a killed process left half written.
    """
    oldest = time.time() - settings.retention_days * 86400 if settings.retention_days else 0
    blobs.sweep()
    if not (entries := blobs.entries(PREFIX)):
        return
    # The cache takes at most half of the space that other files leave, so it never fills a disk that uploads need.
    most_bytes = min(settings.cache_bytes, (sum(entry.size for entry in entries) + blobs.free_bytes()) / 2)
    room_of = cache(room_of)
    total = 0
    by_owner: Counter[str] = Counter()
    for entry in sorted(entries, key=lambda entry: -entry.written):
        if is_from_earlier_release(entry.key):
            blobs.delete(entry.key)
            continue
        owner = entry.key.split("/")[1]
        by_owner[owner] += entry.size
        if by_owner[owner] > room_of(owner):
            blobs.delete(entry.key)
            continue
        total += entry.size
        if total > most_bytes or entry.written < oldest:
            blobs.delete(entry.key)
