"""The loop that repairs what crashes and lost messages leave. Any number may run at once."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from service.backend import Backend
from service.store import artifacts, jobs

log = logging.getLogger(__name__)


def reconcile(backend: Backend) -> None:
    jobs.requeue_expired(backend.db, backend.settings)
    # While messages wait, a queued job is most likely among them; repeating it would only pile them up.
    quiet_seconds = 600 if backend.broker.waiting() else 5
    if job_ids := jobs.take_unannounced(backend.db, quiet_seconds, most=100):
        backend.broker.ring(job_ids)


def clean_up(backend: Backend) -> None:
    days = backend.settings.retention_days
    retention_seconds = None if days is None else days * 86400
    if retention_seconds is not None:
        jobs.expire(backend.db, backend.storage, retention_seconds)
    artifacts.expire(backend.db, backend.storage, retention_seconds)
    backend.storage.sweep()
    backend.broker.sweep()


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

    for chore, seconds in ((reconcile, 2), (clean_up, 60)):
        threading.Thread(target=repeat, args=(chore, seconds), daemon=True).start()
    try:
        yield
    finally:
        stop.set()
