"""Keeping a reserve of free space on each disk, so that jobs can end and be deleted when files have filled it."""

import errno
import shutil
from pathlib import Path

from uace.limits import GB
from uace.settings import Settings


def check_room(folder: Path, size: int, settings: Settings) -> None:
    """Raise the error of a full disk unless `size` more bytes in this folder would leave the reserve free."""
    disk = shutil.disk_usage(folder)
    reserve = min(disk.total // 20, GB) if settings.reserve_bytes is None else settings.reserve_bytes
    if disk.total and disk.free - size < reserve:  # Some network file systems report no size.
        detail = f"The disk has {disk.free:,} bytes free, and {reserve:,} are kept in reserve (UACE_RESERVE_BYTES)"
        raise OSError(errno.ENOSPC, detail, str(folder))


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
