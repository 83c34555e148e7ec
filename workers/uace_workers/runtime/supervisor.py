"""One turn at a job or a shard: claim it, watch the child that computes it, and record how it ended."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil

from uace.contract.jobs import Progress
from uace.errors import UaceError
from uace_service import logs
from uace_service.backend import Backend
from uace_service.blobs import blob_errors
from uace_service.forgetting import forget_copies
from uace_service.kinds.registry import KINDS
from uace_service.results import Outcome
from uace_service.settings import Settings
from uace_service.splitting import ROLES, Role, ShardDone, Split
from uace_service.store import jobs, shards, turns
from uace_service.store.database import OUTAGE, outage_error
from uace_workers.runtime.launcher import Child, Launcher
from uace_workers.runtime.messages import receive
from uace_workers.work import Work

_TICK_SECONDS = 0.1
_RENEW_SECONDS = 0.5
_OUTAGE_PATIENCE_SECONDS = 120
_UNFIT_SECONDS = 60
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Crash:
    cause: str
    before_starting: bool = False


_Success = Outcome | Split | ShardDone
_Ending = _Success | UaceError | _Crash | None
# Errors after which the job is tried again, and their causes.
_PASSING = {
    "storage_unavailable": "the file storage did not answer",
    "database_unavailable": "the database did not answer",
}
_MEMORY = ("memory_limit", "out_of_memory")
_UNSOUND = (*_MEMORY, "time_limit", "device_unavailable", "internal_error", "method_failed")


def roles_of(settings: Settings) -> tuple[Role, ...]:
    return ROLES if settings.worker_role == "all" else (settings.worker_role,)


def run_next_job(backend: Backend, launcher: Launcher, stopping: threading.Event) -> None:
    claim = None if stopping.is_set() else turns.claim_next(backend.db, backend.settings, roles_of(backend.settings))
    if claim is None:
        return
    logs.context.set({"job_id": claim.id} | ({"request_id": claim.request_id} if claim.request_id else {}))
    if claim.task:
        log.info("A shard started")
    else:
        log.info("Attempt %d %s", claim.attempt, "goes on" if claim.spent.passes else "started")
    outcome = _compute(backend, claim, launcher, stopping)
    is_unfit = bool(claim.task) and isinstance(outcome, UaceError) and outcome.code == "device_unavailable"
    ending = _Crash("its worker could not use its GPU") if is_unfit else outcome
    _patiently(lambda: _record(backend, claim, ending), stopping)
    if is_unfit:  # One broken card must not use up the attempts of every shard that waits.
        stopping.wait(_UNFIT_SECONDS)


def _compute(backend: Backend, claim: jobs.Claim, launcher: Launcher, stopping: threading.Event) -> _Ending:
    child, outcome = launcher.take(), None
    was_fresh = child.is_fresh
    try:
        outcome = _watch(backend, claim, child, stopping)
    finally:
        if isinstance(outcome, _Success) or (isinstance(outcome, UaceError) and outcome.code not in _UNSOUND):
            launcher.keep(child)
        else:
            child.stop()
    # Neither the memory that earlier jobs left nor the death of an idle child may count against this job.
    too_large = isinstance(outcome, UaceError) and outcome.code in _MEMORY
    if not was_fresh and (too_large or (isinstance(outcome, _Crash) and outcome.before_starting)):
        return _compute(backend, claim, launcher, stopping)
    return outcome


def _watch(backend: Backend, claim: jobs.Claim, child: Child, stopping: threading.Event) -> _Ending:
    """Send the job to the child, enforce its limits and renew its lease, and return how it ended.

    Return None when this worker should let go of the job, because it is stopping or the lease was not renewed.
    """
    settings, pipe = backend.settings, child.pipe
    options = KINDS[claim.kind].options.parse(claim.options)
    process = psutil.Process(child.process.pid)
    progress = Progress(stage="starting", done=0, total=0)
    started = renewed = time.monotonic()
    seconds_left = settings.max_job_seconds - sum(claim.spent.seconds.values())
    with suppress(EOFError, OSError, psutil.NoSuchProcess):
        work = Work(claim.owner, claim.inputs, options, settings, claim.kind, claim.id, dict(logs.context.get()))
        pipe.send(replace(work, attempt=claim.attempt, spent=claim.spent, task=claim.task))
        while not stopping.is_set():
            if pipe.poll(_TICK_SECONDS):
                message: Progress | _Success | UaceError = receive(pipe)
                if not isinstance(message, Progress):
                    return message
                progress = message
            if time.monotonic() - started > seconds_left:
                return _over("time_limit", f"{settings.max_job_seconds:g} seconds", "UACE_MAX_JOB_SECONDS")
            if process.memory_info().rss > settings.max_job_memory_bytes:
                return _over("memory_limit", f"{settings.max_job_memory_bytes:,} bytes", "UACE_MAX_JOB_MEMORY_BYTES")
            if time.monotonic() - renewed > _RENEW_SECONDS:
                # Work goes on through an outage. If the lease lapses, the next renewal finds out.
                with suppress(*OUTAGE):
                    if not (shards if claim.task else jobs).renew(backend.db, claim, progress, settings):
                        return None
                renewed = time.monotonic()
    # A service manager signals every process at once, so the child may be the first to go.
    if stopping.wait(0.2):
        return None
    code = child.process.poll()
    cause = f"its process was killed by signal {-code}" if code and code < 0 else "its process ended early"
    return _Crash(cause, before_starting=progress.stage == "starting")


def _over(code: str, limit: str, setting: str) -> UaceError:
    detail = f"The job passed its limit of {limit}. Send less, or ask the operator to raise {setting}."
    return UaceError(code, detail)


def _record(backend: Backend, claim: jobs.Claim, outcome: _Ending) -> None:
    if isinstance(outcome, UaceError) and outcome.code in _PASSING:
        outcome = _Crash(_PASSING[outcome.code])
    store = shards if claim.task else jobs
    match outcome:
        case Split():
            if shards.split(backend.db, claim, outcome):
                backend.broker.ring([claim.id] * len(outcome.tasks), "networks")
                log.info("The job was split into %d shards", len(outcome.tasks))
        case ShardDone():
            if shards.succeed(backend.db, claim, outcome):
                backend.broker.ring([claim.id])
        case Outcome():
            try:
                jobs.succeed(backend.db, claim, outcome, KINDS[claim.kind].write)
            except OUTAGE as error:
                if (failure := outage_error(error)).code != "storage_full":
                    raise
                return _record(backend, claim, failure)
            log.info("The job succeeded")
        case UaceError():
            store.fail(backend.db, claim, outcome)
            log.info("The job failed with %s", outcome.code)
        case _Crash():
            store.crash(backend.db, claim, outcome.cause, backend.settings)
            log.warning("The job broke off: %s", outcome.cause)
        case None:
            store.release(backend.db, claim)
            log.info("The job was stopped")
    # A job that was deleted as it ran may have written to the cache since.
    with suppress(UaceError), blob_errors():
        forget_copies(backend, claim.owner, jobs.unshared(backend.db, claim.owner, claim.inputs))
    return None


def _patiently(write: Callable[[], None], stopping: threading.Event) -> None:
    """Retry `write` through a database restart rather than throw a result away. The writes are safe to repeat."""
    deadline = time.monotonic() + _OUTAGE_PATIENCE_SECONDS
    while True:
        try:
            return write()
        except OUTAGE:
            if stopping.wait(1) or time.monotonic() > deadline:
                raise
