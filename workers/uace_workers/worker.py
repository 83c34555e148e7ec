"""The process behind `uace worker`: a Celery worker that computes one job, or one shard of a job, at a time."""

import gc
import logging
import subprocess
import sys
import threading
import uuid
import warnings
from contextlib import suppress

from celery import signals
from celery.exceptions import SecurityWarning
from celery.worker import state

from uace.errors import UaceError
from uace_service import process, reconciler
from uace_service.backend import open_backend
from uace_service.broker import QUEUES, TASK
from uace_service.lifeline import stop_with_parent
from uace_service.settings import ServiceSettings
from uace_service.stop_signals import stop_on_signals
from uace_service.store import counters, database, spare_room
from uace_service.store.database import OUTAGE
from uace_service.store.schema import check_schema
from uace_workers.launcher import Launcher
from uace_workers.supervisor import roles_of, run_next_job

log = logging.getLogger(__name__)


def _check_gpu() -> None:
    """Refuse to start without the GPU that was asked for, rather than fail every job."""
    if subprocess.run([sys.executable, "-P", "-m", "uace_workers.gpu_check"], check=False).returncode:
        detail = "The worker cannot use its GPU. Check the driver and LD_LIBRARY_PATH, or set UACE_DEVICE=cpu."
        raise UaceError("device_unavailable", detail)


@process.command
def work(*, embedded: bool) -> None:
    backend = open_backend(ServiceSettings.load())
    with spare_room.borrowed(backend.db):  # The first connection to SQLite creates a file.
        check_schema(backend.db)
    if backend.settings.device.startswith("cuda"):
        _check_gpu()
    process.start_logging(backend.settings, embedded=embedded)
    stopping = stop_on_signals(also=lambda: setattr(state, "should_stop", 0))  # Celery then exits with this code.
    launcher = Launcher(backend.settings.warm_seconds)

    def beat(name: str) -> None:
        while not stopping.is_set():
            with suppress(*OUTAGE):
                counters.beat(backend.db, name)
            stopping.wait(counters.HEARTBEAT_SECONDS)

    def compute(job_id: str) -> None:
        """Run the job or shard that the scheduler picks, which need not be `job_id`. One message is sent for each."""
        try:
            run_next_job(backend, launcher, stopping)
        except OUTAGE as error:
            log.warning("The database failed, so the reconciler will announce the job again: %s", error)

    celery = backend.broker.celery
    celery.task(name=TASK)(compute)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # With a receiver, Celery leaves logging alone.
    if embedded:
        stop_with_parent()
        warnings.simplefilter("ignore", SecurityWarning)  # It offers a --uid flag that `uace serve` lacks.

    # The solo pool runs the task in this thread. Leases replace Celery's heartbeats, and the supervisor replaces
    # its time limits, so the prefork pool would only add a process that can be orphaned.
    worker = celery.Worker(
        pool="solo",
        concurrency=1,
        queues=[QUEUES[role] for role in roles_of(backend.settings)],
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    worker.install_platform_tweaks = lambda _: None  # It would install Celery's signal handlers, which take locks.
    threading.Thread(target=beat, args=[uuid.uuid4().hex], daemon=True).start()
    if backend.settings.cache_dir and not embedded:  # That folder may be on a disk that no API can reach.
        reconciler.run_periodically(reconciler.clean_cache, backend, reconciler.CLEAN_UP_SECONDS, stopping)
    launcher.keep(launcher.take())  # Start the child now, so that its imports are done before the first job.
    gc.freeze()  # Storing a large result triggers garbage collection, which can now skip the libraries' objects.
    log.info("Waiting for jobs")
    try:
        worker.start()
    finally:
        launcher.stop()
        database.close(backend.db)
    sys.exit(worker.exitcode)
