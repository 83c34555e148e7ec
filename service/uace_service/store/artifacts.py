"""The records of uploaded files, and of which jobs use them.

A cleanup deletes a file only while it holds the lock on the file's row. A submission takes the same lock, and then
checks that the file exists. So a cleanup never removes a file from a job that is being submitted.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import BinaryIO

import sqlalchemy as sa

from uace.errors import UaceError
from uace.storage.blobs import Blobs, identify, key_of
from uace_service.store import owners
from uace_service.store.database import insert, now
from uace_service.store.tables import artifacts, job_inputs

_UNCLAIMED_SECONDS = 3600
_NEEDED = sa.exists().where(job_inputs.c.owner == artifacts.c.owner, job_inputs.c.artifact_id == artifacts.c.id)


@dataclass(frozen=True)
class Content:
    id: str
    size: int
    file: BinaryIO

    @classmethod
    def of(cls, file: BinaryIO) -> "Content":
        return cls(*identify(file), file)


def _matching(owner: str, artifact_id: str) -> sa.ColumnElement[bool]:
    return (artifacts.c.owner == owner) & (artifacts.c.id == artifact_id)


def _record(connection: sa.Connection, owner: str, content: Content, *, keep: bool) -> None:
    new = insert(connection, artifacts).values(owner=owner, id=content.id, size=content.size, kept=keep, used_at=now())
    update = {"used_at": now(), "kept": artifacts.c.kept | new.excluded.kept}
    connection.execute(new.on_conflict_do_update(index_elements=["owner", "id"], set_=update))


def _write(blobs: Blobs, owner: str, content: Content) -> None:
    if not blobs.exists(key_of(owner, content.id)):
        blobs.put(key_of(owner, content.id), content.file)


def stored_bytes(connection: sa.Connection, owner: str) -> int:
    return int(connection.scalar(sa.select(sa.func.sum(artifacts.c.size)).where(artifacts.c.owner == owner)) or 0)


def stage(db: sa.Engine, blobs: Blobs, owner: str, contents: Collection[Content], quota: int, other_bytes: int) -> None:
    """Store uploads, unless the new ones would take the owner's files and `other_bytes` over the quota.

    The rows come first, so that a cleanup and the next upload can see them. The slow writes are in no transaction.
    """
    sizes = {content.id: content.size for content in contents}
    known = sa.select(artifacts.c.id).where(artifacts.c.owner == owner, artifacts.c.id.in_(sizes))
    with db.begin() as connection:
        owners.lock(connection, owner)
        new_ids = list(sizes.keys() - set(connection.scalars(known)))
        needed = sum(sizes[artifact_id] for artifact_id in new_ids)
        if needed and (used := stored_bytes(connection, owner) + other_bytes) + needed > quota:
            detail = (
                f"These files have {needed:,} new bytes, and you already use {used:,} of your storage quota of "
                f"{quota:,}. Delete old jobs or artifacts, or ask the operator to raise UACE_MAX_OWNER_BYTES."
            )
            raise UaceError("quota_exceeded", detail)
        for content in contents:
            _record(connection, owner, content, keep=False)
    try:
        for content in contents:
            _write(blobs, owner, content)
    except OSError:
        release(db, blobs, owner, new_ids)  # So that a refused request takes neither disk space nor quota.
        raise


def hold(connection: sa.Connection, blobs: Blobs, owner: str, content: Content, *, keep: bool) -> None:
    """Lock a staged file's row until the transaction ends, and write the file again if a cleanup just deleted it."""
    _record(connection, owner, content, keep=keep)
    _write(blobs, owner, content)


def keep(db: sa.Engine, blobs: Blobs, owner: str, content: Content) -> None:
    """Keep a staged file for reuse, so that it outlives the jobs that name it."""
    with db.begin() as connection:
        hold(connection, blobs, owner, content, keep=True)


def size_of(db: sa.Engine, blobs: Blobs, owner: str, artifact_id: str) -> int | None:
    """Return the file's size in bytes, or None unless this owner has it."""
    with db.connect() as connection:
        size: int | None = connection.scalar(sa.select(artifacts.c.size).where(_matching(owner, artifact_id)))
    return size if size is not None and blobs.exists(key_of(owner, artifact_id)) else None


def _remove_unneeded(db: sa.Engine, blobs: Blobs, *conditions: sa.ColumnElement[bool]) -> int:
    with db.connect() as connection:
        candidates = connection.execute(sa.select(artifacts).where(~_NEEDED, *conditions)).all()
    removed = 0
    for row in candidates:
        this = _matching(row.owner, row.id)
        with db.begin() as connection:
            # Lock first: the DELETE then sees any job that was committed while this waited.
            connection.execute(sa.select(artifacts.c.id).where(this).with_for_update())
            if connection.execute(artifacts.delete().where(this, ~_NEEDED, *conditions)).rowcount:
                blobs.delete(key_of(row.owner, row.id))
                removed += 1
    return removed


def release(db: sa.Engine, blobs: Blobs, owner: str, artifact_ids: list[str]) -> None:
    """Remove the files of a deleted job, unless they were uploaded for reuse or another job has them."""
    _remove_unneeded(db, blobs, artifacts.c.owner == owner, artifacts.c.id.in_(artifact_ids), ~artifacts.c.kept)


def remove_all(db: sa.Engine, blobs: Blobs, owner: str) -> None:
    _remove_unneeded(db, blobs, artifacts.c.owner == owner)


def delete(db: sa.Engine, blobs: Blobs, owner: str, artifact_id: str) -> None:
    if not _remove_unneeded(db, blobs, _matching(owner, artifact_id)):
        raise UaceError("artifact_in_use", "A job has this file as an input. Delete that job first.")


def expire(db: sa.Engine, blobs: Blobs, retention_seconds: float | None) -> None:
    """Remove files that no job uses: those past retention, and those of submissions that were interrupted."""
    stale = ~artifacts.c.kept & (artifacts.c.used_at < now(-_UNCLAIMED_SECONDS))
    if retention_seconds is not None:
        stale |= artifacts.c.used_at < now(-retention_seconds)
    _remove_unneeded(db, blobs, stale)
