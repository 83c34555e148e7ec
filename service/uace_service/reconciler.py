"""Background tasks of the API: recovering from crashes and lost messages, sending webhooks, and cleaning up.

Any number of processes may run them at once.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from uace.running.splitting import ROLES
from uace.storage import cache_upkeep
from uace.storage.blobs import copied_bytes
from uace_service import quota
from uace_service.backend import Backend
from uace_service.forgetting import forget_unused
from uace_service.store import artifacts, counters, jobs, leases, spare_room, turns, waiting
from uace_service.store.database import OUTAGE, ping
from uace_service.webhooks import deliver_webhooks

CLEAN_UP_SECONDS = 60
_TICK_SECONDS = 1
log = logging.getLogger(__name__)


class LeaseKeeper:
    """Requeues work whose lease has expired, and fails split jobs that have waited past their time limit.

    Workers cannot renew during a database outage, so after one, or after a start, this waits for a whole lease period.
    """

    def __init__(self) -> None:
        self._reachable_since = time.monotonic()

    def expire_leases(self, backend: Backend) -> None:
        try:
            ping(backend.db)
        except OUTAGE:
            self._reachable_since = time.monotonic()
            raise
        up_seconds = time.monotonic() - self._reachable_since
        if up_seconds > backend.settings.lease_seconds + _TICK_SECONDS:
            leases.requeue_expired(backend.db, backend.settings)
            waiting.fail_overdue(backend.db, backend.settings, up_seconds)


def republish(backend: Backend) -> None:
    """Publish queued jobs and shards again, in case their broker messages were lost."""
    if not turns.anything_waits(backend.db):
        return
    for role in ROLES:
        # If the broker still has messages, a queued job's is probably among them, so repeat it much less often.
        quiet_seconds = 600 if backend.broker.waiting(role) else 5
        if job_ids := leases.take_unpublished(backend.db, role, quiet_seconds, most=100):
            backend.broker.publish(job_ids, role)


def clean_cache(backend: Backend) -> None:
    def room_of(owner: str) -> int:
        return quota.left_by_uploads(backend, owner) - copied_bytes(backend.blobs, owner)

    forget_unused(backend)
    cache_upkeep.trim(cache_upkeep.open_cache(backend.settings), backend.settings, room_of)


def clean_up(backend: Backend) -> None:
    days = backend.settings.retention_days
    retention_seconds = None if days is None else days * 86400
    spare_room.keep(backend.db)
    with spare_room.borrowed(backend.db):
        if retention_seconds is not None:
            jobs.expire(backend.db, backend.blobs, retention_seconds)
        artifacts.expire(backend.db, backend.blobs, retention_seconds)
    clean_cache(backend)
    backend.blobs.sweep()
    backend.broker.sweep()
    counters.forget_workers(backend.db)
    backend.check_database_room()  # Erasing needs room. Without it, this ends the clean-up with a warning.
    jobs.erase_deleted(backend.db)


def run_periodically(task: Callable[[Backend], None], backend: Backend, seconds: float, stop: threading.Event) -> None:
    """Run the task in a thread of its own: now, and then at this interval until `stop` is set."""

    def repeat() -> None:
        while not stop.is_set():
            try:
                task(backend)
            except Exception as error:
                log.warning("Could not %s, and will try again: %s", task.__name__.replace("_", " "), error)
            stop.wait(seconds)

    threading.Thread(target=repeat, daemon=True).start()


@contextmanager
def running(backend: Backend) -> Iterator[None]:
    stop = threading.Event()
    for task in (LeaseKeeper().expire_leases, republish, deliver_webhooks):
        run_periodically(task, backend, _TICK_SECONDS, stop)
    run_periodically(clean_up, backend, CLEAN_UP_SECONDS, stop)
    try:
        yield
    finally:
        stop.set()
