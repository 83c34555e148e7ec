"""Removing what was computed from a deleted job's files, and all of an owner's data.

Each cache file's name lists the uploads that it was computed from. The file is kept only while every one of those is
still an input of some job, and `forget_unused` deletes the others. It runs after a job is deleted, again when a worker
has stopped a deleted job, and every minute in case either run was interrupted.
"""

from collections import defaultdict

from uace.storage import cache_upkeep
from uace.storage.blobs import SHARD_IMAGES
from uace.storage.cache_upkeep import CacheName, is_from_earlier_release, short_ids
from uace_service.backend import Backend
from uace_service.store import artifacts, jobs, marks, spare_room


def forget_unused(backend: Backend, owner: str = "") -> None:
    """Delete the cache files, shard images and marks that no job needs: one owner's, or by default everyone's."""
    _forget_cached(backend, owner)
    _forget_shard_images(backend, owner)
    marks.forget_unused(backend.db, owner)  # Last, because on a full disk it needs the room that the others make.


def _forget_cached(backend: Backend, owner: str) -> None:
    cache = cache_upkeep.open_cache(backend.settings)
    keys_by_owner: dict[str, list[str]] = defaultdict(list)
    for entry in cache.entries(f"{cache_upkeep.PREFIX}/{owner}".rstrip("/")):
        keys_by_owner[entry.key.split("/")[1]].append(entry.key)
    for its_owner, keys in keys_by_owner.items():
        # Query after listing the files, so that the result includes every job that wrote one of them.
        in_use = short_ids(jobs.inputs_in_use(backend.db, its_owner))
        for key in keys:
            name = CacheName.of(key)
            if is_from_earlier_release(key) or (name and not name.sources <= in_use):
                cache.delete(key)


def _forget_shard_images(backend: Backend, owner: str) -> None:
    """Delete the copies of images that were made for the shards of jobs that have since ended."""
    if entries := backend.blobs.entries(f"{SHARD_IMAGES}/{owner}".rstrip("/")):
        # Query after listing the files, so that the result includes every job that wrote one of them.
        active = jobs.active_ids(backend.db)
        for entry in entries:
            if entry.key.split("/")[2] not in active:
                backend.blobs.delete(entry.key)


def delete_job(backend: Backend, owner: str, job_id: str) -> None:
    with spare_room.borrowed(backend.db):
        jobs.delete(backend.db, backend.blobs, owner, job_id)
        forget_unused(backend, owner)


def purge(backend: Backend, owner: str) -> None:
    """Remove the owner's jobs, files, marks and cache, but not the owner's API keys."""
    for job_id in jobs.ids_of(backend.db, owner):
        with spare_room.borrowed(backend.db):
            jobs.delete(backend.db, backend.blobs, owner, job_id)
    with spare_room.borrowed(backend.db):
        artifacts.remove_all(backend.db, backend.blobs, owner)
        marks.forget_unused(backend.db, owner)
    cache = cache_upkeep.open_cache(backend.settings)
    for entry in cache.entries(f"{cache_upkeep.PREFIX}/{owner}"):
        cache.delete(entry.key)
    _forget_shard_images(backend, owner)
