"""Where the cache lives, and its bounds. Workers read and write it."""

import time

from uace_service.blobs import Blobs, Folder, open_blobs
from uace_service.settings import Settings

PREFIX = "cache"


def open_cache(settings: Settings) -> Blobs:
    # Trimming deletes whatever it finds, so it gets a folder of its own under the one that a user names.
    return Folder(settings.cache_dir.expanduser() / "uace") if settings.cache_dir else open_blobs(settings)


def trim(blobs: Blobs, settings: Settings) -> None:
    """Remove what was used longest ago until the rest fits, and whatever is past retention."""
    oldest = time.time() - settings.retention_days * 86400 if settings.retention_days else 0
    total = 0
    for entry in sorted(blobs.entries(PREFIX), key=lambda entry: -entry.written):
        total += entry.size
        if total > settings.cache_bytes or entry.written < oldest:
            blobs.delete(entry.key)
