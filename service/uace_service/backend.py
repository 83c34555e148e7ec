"""The database, the broker and the storage that a process works with."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from uace.errors import UaceError
from uace.storage.blobs import Blobs, open_blobs
from uace.storage.room import check_room, is_full_disk
from uace_service.broker import Broker
from uace_service.settings import ServiceSettings
from uace_service.store.database import connect, ping, sqlite_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    settings: ServiceSettings
    db: sa.Engine
    broker: Broker
    blobs: Blobs

    def check(self) -> None:
        """Raise unless the database, the broker and the storage are all reachable, and their disks have room."""
        _check_all({"database": self._check_database, "broker": self.broker.waiting, "storage": self.blobs.check})

    def check_for_traffic(self) -> None:
        """Raise unless the API can serve requests.

        It accepts jobs without the broker. With a full disk it still serves reads, and the deletions that make room.
        """
        _check_all({"database": lambda: ping(self.db), "storage": self.blobs.check_readable})

    def check_database_room(self) -> None:
        """Raise the error of a full disk if SQLite's disk is down to its reserve. Postgres's cannot be seen."""
        if path := sqlite_path(self.db):
            check_room(path.parent, 0, self.settings)

    def _check_database(self) -> None:
        ping(self.db)
        self.check_database_room()


def _check_all(checks: Mapping[str, Callable[[], object]]) -> None:
    faults = []
    for name, check in checks.items():
        try:
            check()
        except Exception as error:
            fault = f"The {name}'s disk is full" if is_full_disk(error) else f"The {name} is unreachable"
            log.warning("%s: %s", fault, error)
            faults.append(fault)
    if faults:
        raise UaceError("not_ready", f"{'. '.join(faults)}. The operator's log has more.")


def open_backend(settings: ServiceSettings) -> Backend:
    return Backend(settings, connect(settings), Broker(settings), open_blobs(settings))
