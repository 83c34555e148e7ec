"""Keeping the database, the stored files and the cache away from the machine's other users."""

import logging
import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrivateFolder:
    """A folder that a setting names. It may be ours alone, or a volume, or also hold other programs' files.

    Our own entries in it are always closed to other users, which protects everything below them. The folder itself is
    closed only if it holds nothing else. If it is shared with its group, the group keeps its access, so that the API
    and the workers can run as different users.
    """

    path: Path
    ours: tuple[str, ...]
    """The names of the files and folders that uace keeps directly in it."""

    def make_folder(self, folder: Path) -> None:
        """Create a folder at any depth below this one."""
        if folder.is_dir():
            return
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        self.restrict()

    def make_database(self, name: str) -> None:
        """Create an empty file for SQLite, which gives its journal and its write-ahead log the same permissions."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # An existing file must not be opened: closing it again would drop this process's SQLite locks.
        with suppress(FileExistsError):
            (self.path / name).touch(mode=0o666 & ~self._forbidden(), exist_ok=False)
        self.restrict()

    def restrict(self) -> None:
        """Close what already exists to other users. This creates nothing."""
        try:
            forbidden = self._forbidden()
            for name in self.ours:
                _remove_permissions(self.path / name, forbidden)
            if self._is_ours_alone():
                _remove_permissions(self.path, forbidden)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("Could not make %s private: %s", self.path, error)

    def _forbidden(self) -> int:
        if _is_shared_with_group(self.path.stat()):
            return stat.S_IRWXO
        return stat.S_IRWXG | stat.S_IRWXO

    def _is_ours_alone(self) -> bool:
        status = self.path.stat()
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
            return False
        return all(entry.name in self.ours for entry in self.path.iterdir())


def _is_shared_with_group(status: os.stat_result) -> bool:
    """Return whether someone gave the folder to a group on purpose.

    Write access for the group does not show that by itself: a umask of 002 gives it to every folder, and /tmp has it.
    `chmod g+ws` does, which is what Kubernetes applies for `fsGroup`. So does an owner or a group that is not ours.
    """
    if not status.st_mode & stat.S_IWGRP or status.st_mode & stat.S_ISVTX:
        return False
    return bool(status.st_mode & stat.S_ISGID) or status.st_uid != os.geteuid() or status.st_gid != os.getegid()


def _remove_permissions(path: Path, permissions: int) -> None:
    with suppress(FileNotFoundError):
        status = path.stat()
        if status.st_uid == os.geteuid() and status.st_mode & permissions:
            path.chmod(stat.S_IMODE(status.st_mode) & ~permissions)


def sqlite_files(name: str) -> tuple[str, ...]:
    return (name, f"{name}-wal", f"{name}-shm", f"{name}-journal", f"{name}-spare")


def data_folder(path: Path) -> PrivateFolder:
    return PrivateFolder(path, ("files", *sqlite_files("uace.db"), *sqlite_files("broker.db")))


def storage_folder(path: Path) -> PrivateFolder:
    return PrivateFolder(path, ("artifacts", "cache", "incoming", "shards"))
