"""Letting SQLite delete and end jobs on a disk that is completely full.

SQLite needs free space even to delete a row. The reserve keeps uace's own files from taking the last of it, but another
program still can. So a spare file lies beside the database. It is emptied for the writes that must work, and then
filled again, so that nothing else gets its space. With Postgres, these functions do nothing.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from uace_service.store.database import OUTAGE, checkpoint, full_error, sqlite_path

_MOST_BYTES = 16_000_000
# How much of a transaction SQLite holds in memory until it commits.
_PAGE_CACHE_BYTES = 2_048_000


def _spare_bytes(database: Path) -> int:
    return min(shutil.disk_usage(database.parent).total // 20, _MOST_BYTES)


def _free_bytes(database: Path) -> int:
    return shutil.disk_usage(database.parent).free


@contextmanager
def _locked(database: Path) -> Iterator[BinaryIO]:
    """Open the spare file for appending, while no other thread or process has it."""
    mode = database.stat().st_mode & 0o777
    with open(f"{database}-spare", "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, mode)) as spare:
        fcntl.flock(spare, fcntl.LOCK_EX)
        yield spare


def _fill(spare: BinaryIO, database: Path) -> None:
    missing = max(0, _spare_bytes(database) - spare.seek(0, os.SEEK_END))
    with suppress(OSError):  # It takes what there is. The bytes are random because some file systems compress.
        spare.write(os.urandom(missing))


def keep(db: sa.Engine) -> None:
    """Create the spare file, or bring it back to its full size if there is room."""
    if (database := sqlite_path(db)) and _free_bytes(database) > 2 * _spare_bytes(database):
        with _locked(database) as spare:
            _fill(spare, database)


@contextmanager
def borrowed(db: sa.Engine) -> Iterator[None]:
    """If the database's disk is nearly full, free the spare file's space for this block. Do not nest these blocks."""
    database = sqlite_path(db)
    if not (database and _free_bytes(database) < _spare_bytes(database) and Path(f"{database}-spare").exists()):
        yield
        return
    with _locked(database) as spare:
        spare.truncate(0)
        try:
            yield
        finally:
            shrink_log(db)
            _fill(spare, database)


def shrink_log(db: sa.Engine) -> None:
    """Free the space that a failed or large transaction left in the write-ahead log, if that is possible now."""
    with suppress(*OUTAGE):
        checkpoint(db)


def check_room_to_commit(connection: sa.Connection) -> None:
    """Raise unless the disk has room for this transaction, and for copying it from the log into the database's file.

    Call this before a large transaction commits. A log that cannot be copied would take any space that is freed later.
    """
    if database := sqlite_path(connection.engine):
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        growth = connection.exec_driver_sql(query).scalar_one() - database.stat().st_size
        if growth + min(growth, _PAGE_CACHE_BYTES) > _free_bytes(database):
            raise full_error()
