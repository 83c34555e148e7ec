"""Where the cache lives in the storage, and its bounds. Workers read and write it."""

import time

from service.settings import Settings
from service.storage import Storage

PREFIX = "cache"


def trim(storage: Storage, settings: Settings) -> None:
    """Remove what was used longest ago until the rest fits, and whatever is past retention."""
    oldest = time.time() - settings.retention_days * 86400 if settings.retention_days else 0
    total = 0
    for entry in sorted(storage.entries(PREFIX), key=lambda entry: -entry.written):
        total += entry.size
        if total > settings.cache_bytes or entry.written < oldest:
            storage.delete(entry.key)
