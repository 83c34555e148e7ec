"""Removing what the cache keeps of a deleted job, and all of an owner's data."""

from collections.abc import Collection

from uace_service import cache_upkeep
from uace_service.backend import Backend
from uace_service.splitting import PACKS
from uace_service.store import artifacts, jobs

# The kinds of cache entry that hold pictures or weights, by the part that they come from.
_COPIES = {"dataset": ("thumbnails", "edit_examples", "attributions"), "model": ("classifiers",)}


def _drop(backend: Backend, folder: str) -> None:
    cache = cache_upkeep.open_cache(backend.settings)
    for entry in cache.entries(f"{cache_upkeep.PREFIX}/{folder}"):
        cache.delete(entry.key)


def forget_copies(backend: Backend, owner: str, parts: Collection[str]) -> None:
    """Drop the owner's cached pictures and weights. An entry does not name its job, so all of its kind go."""
    kinds = [kind for part in parts for kind in _COPIES.get("dataset" if part == "materials" else part, ())]
    for kind in dict.fromkeys(kinds):
        _drop(backend, f"{owner}/{kind}")


def forget_packs(backend: Backend, folder: str = "") -> None:
    """Drop the images that were packed for the shards of jobs that have since ended."""
    if entries := backend.blobs.entries(f"{PACKS}/{folder}".rstrip("/")):
        active = jobs.active_ids(backend.db)  # Read second, so that it has any job that wrote one of those.
        for entry in entries:
            if entry.key.split("/")[2] not in active:
                backend.blobs.delete(entry.key)


def delete_job(backend: Backend, owner: str, job_id: str) -> None:
    forget_copies(backend, owner, jobs.delete(backend.db, backend.blobs, owner, job_id))
    forget_packs(backend, owner)


def purge(backend: Backend, owner: str) -> None:
    """Remove the owner's jobs, files and cache. Its keys stay."""
    for job_id in jobs.ids_of(backend.db, owner):
        jobs.delete(backend.db, backend.blobs, owner, job_id)
    artifacts.remove_all(backend.db, backend.blobs, owner)
    _drop(backend, owner)
    forget_packs(backend, owner)
