"""Each owner's storage quota.

Uploads and the copies of images that split jobs make are refused beyond it. The owner's cache gets the rest, and is
evicted to make room, so the cache never causes a refusal.
"""

from collections.abc import Collection

from uace.storage.blobs import copied_bytes
from uace_service.backend import Backend
from uace_service.store import artifacts
from uace_service.store.artifacts import Content


def stage(backend: Backend, owner: str, contents: Collection[Content]) -> None:
    """Store one request's files, if the disks and the owner's quota have room for all of them."""
    backend.check_database_room()
    copies = copied_bytes(backend.blobs, owner)
    artifacts.stage(backend.db, backend.blobs, owner, contents, backend.settings.max_owner_bytes, copies)


def left_by_uploads(backend: Backend, owner: str) -> int:
    """Return how many bytes of the owner's quota remain for copies and the cache."""
    with backend.db.connect() as connection:
        return backend.settings.max_owner_bytes - artifacts.stored_bytes(connection, owner)
