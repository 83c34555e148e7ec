"""The database, the broker and the storage that a process works with."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import sqlalchemy as sa

from uace.errors import UaceError
from uace.storage.blobs import Blobs, open_blobs
from uace_service.broker import Broker
from uace_service.settings import ServiceSettings
from uace_service.store.database import connect, ping

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    settings: ServiceSettings
    db: sa.Engine
    broker: Broker
    blobs: Blobs

    def check(self) -> None:
        """Raise unless the database, the broker and the storage are all reachable."""
        checks: dict[str, Callable[[], object]] = {
            "database": lambda: ping(self.db),
            "broker": self.broker.waiting,
            "storage": self.blobs.check,
        }
        down = []
        for name, check in checks.items():
            try:
                check()
            except Exception as error:
                log.warning("The %s is unreachable: %s", name, error)
                down.append(name)
        if down:
            raise UaceError("not_ready", f"Unreachable: {', '.join(down)}. The operator's log has the cause.")


def open_backend(settings: ServiceSettings) -> Backend:
    return Backend(settings, connect(settings), Broker(settings), open_blobs(settings))
