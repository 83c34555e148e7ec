"""The loop that repairs what crashes and lost messages leave. Any number may run at once."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from uace_service import cache_upkeep
from uace_service.backend import Backend
from uace_service.forgetting import forget_copies, forget_packs
from uace_service.splitting import ROLES
from uace_service.store import artifacts, counters, jobs, shards, turns
from uace_service.store.database import OUTAGE, ping
from uace_service.webhooks import deliver_webhooks

_TICK_SECONDS = 1
log = logging.getLogger(__name__)


class LeaseKeeper:
    """The chore that requeues jobs whose leases lapsed, once the database has been up long enough to renew them."""

    def __init__(self) -> None:
        self._reachable_since = time.monotonic()

    def expire_leases(self, backend: Backend) -> None:
        try:
            ping(backend.db)
        except OUTAGE:
            self._reachable_since = time.monotonic()
            raise
        if time.monotonic() - self._reachable_since > backend.settings.lease_seconds + _TICK_SECONDS:
            jobs.requeue_expired(backend.db, backend.settings)
            shards.requeue_expired(backend.db, backend.settings)


def republish(backend: Backend) -> None:
    for role in ROLES if turns.anything_waits(backend.db) else ():
        # While messages wait, a queued job is most likely among them; repeating it would only pile them up.
        quiet_seconds = 600 if backend.broker.waiting(role) else 5
        job_ids = shards.take_unannounced(backend.db, role, quiet_seconds, most=100)
        if role == "estimates":
            job_ids += jobs.take_unannounced(backend.db, quiet_seconds, most=100)
        if job_ids:
            backend.broker.ring(job_ids, role)


def clean_up(backend: Backend) -> None:
    days = backend.settings.retention_days
    retention_seconds = None if days is None else days * 86400
    if retention_seconds is not None:
        for owner, parts in jobs.expire(backend.db, backend.blobs, retention_seconds).items():
            forget_copies(backend, owner, parts)
    artifacts.expire(backend.db, backend.blobs, retention_seconds)
    outputs = cache_upkeep.open_cache(backend.settings)
    cache_upkeep.trim(outputs, backend.settings)
    outputs.sweep()
    forget_packs(backend)
    backend.blobs.sweep()
    backend.broker.sweep()
    counters.forget_workers(backend.db)


@contextmanager
def running(backend: Backend) -> Iterator[None]:
    stop = threading.Event()

    def repeat(chore: Callable[[Backend], None], seconds: float) -> None:
        while not stop.is_set():
            try:
                chore(backend)
            except Exception as error:
                log.warning("Could not %s, and will try again: %s", chore.__name__.replace("_", " "), error)
            stop.wait(seconds)

    every_tick = (LeaseKeeper().expire_leases, republish, deliver_webhooks)
    for chore, seconds in [*((chore, _TICK_SECONDS) for chore in every_tick), (clean_up, 60)]:
        threading.Thread(target=repeat, args=(chore, seconds), daemon=True).start()
    try:
        yield
    finally:
        stop.set()
