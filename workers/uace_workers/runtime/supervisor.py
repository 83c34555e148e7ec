"""One attempt at a job: claim it, watch the child that computes it, and record how it ended."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil
import sqlalchemy as sa

from uace.contract.decisions import Gate
from uace.contract.jobs import Progress
from uace.contract.options import Options
from uace.contract.rules import Rule
from uace.errors import UaceError
from uace_service import logs
from uace_service.backend import Backend
from uace_service.gates import gates
from uace_service.results import Attributions, Results
from uace_service.store import jobs
from uace_service.store.database import OUTAGE, outage_error
from uace_service.store.stored_job import StoredJob
from uace_workers.runtime.launcher import Child, Children
from uace_workers.runtime.messages import receive
from uace_workers.work import Work

_TICK_SECONDS = 0.1
_RENEW_SECONDS = 0.5
_OUTAGE_PATIENCE_SECONDS = 120
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Crash:
    cause: str
    before_starting: bool = False


_Outcome = Results | Attributions | UaceError | _Crash | None
_MEMORY = ("memory_limit", "out_of_memory")
_UNSOUND = (*_MEMORY, "time_limit", "device_unavailable", "internal_error", "method_failed")


def run_job(backend: Backend, job_id: str, children: Children, stopping: threading.Event) -> None:
    claim = None if stopping.is_set() else jobs.claim(backend.db, job_id, backend.settings)
    if claim is None:
        return
    logs.context.set({"job_id": claim.id} | ({"request_id": claim.request_id} if claim.request_id else {}))
    log.info("Attempt %d started", claim.attempt)
    outcome = _compute(backend, claim, children, stopping)
    _patiently(lambda: _record(backend, claim, outcome), stopping)


def _compute(backend: Backend, claim: jobs.Claim, children: Children, stopping: threading.Event) -> _Outcome:
    child, outcome = children.take(), None
    was_fresh = child.is_fresh
    try:
        outcome = _watch(backend, claim, child, stopping)
    finally:
        if isinstance(outcome, Results | Attributions) or (
            isinstance(outcome, UaceError) and outcome.code not in _UNSOUND
        ):
            children.keep(child)
        else:
            child.stop()
    # Neither the memory that earlier jobs left nor the death of an idle child may count against this job.
    too_large = isinstance(outcome, UaceError) and outcome.code in _MEMORY
    if not was_fresh and (too_large or (isinstance(outcome, _Crash) and outcome.before_starting)):
        return _compute(backend, claim, children, stopping)
    return outcome


def _watch(backend: Backend, claim: jobs.Claim, child: Child, stopping: threading.Event) -> _Outcome:
    """None when this worker should let go of the job."""
    settings, pipe = backend.settings, child.pipe
    process = psutil.Process(child.process.pid)
    progress = Progress(stage="starting", done=0, total=0)
    started = renewed = time.monotonic()
    with suppress(EOFError, OSError, psutil.NoSuchProcess):
        pipe.send(Work(claim.owner, claim.inputs, claim.options, settings, dict(logs.context.get())))
        while not stopping.is_set():
            if pipe.poll(_TICK_SECONDS):
                message: Progress | Results | Attributions | UaceError = receive(pipe)
                if not isinstance(message, Progress):
                    return message
                progress = message
            if time.monotonic() - started > settings.max_job_seconds:
                return _over("time_limit", f"{settings.max_job_seconds:g} seconds", "UACE_MAX_JOB_SECONDS")
            if process.memory_info().rss > settings.max_job_memory_bytes:
                return _over("memory_limit", f"{settings.max_job_memory_bytes:,} bytes", "UACE_MAX_JOB_MEMORY_BYTES")
            if time.monotonic() - renewed > _RENEW_SECONDS:
                # Work goes on through an outage. If the lease lapses, the next renewal finds out.
                with suppress(*OUTAGE):
                    if not jobs.renew(backend.db, claim, progress, settings):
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


def _judge(claim: jobs.Claim, rules: list[Rule], connection: sa.Connection) -> Gate:
    return gates.judge(StoredJob(connection, claim.owner, claim.id), rules, lenient=True)


def _record(backend: Backend, claim: jobs.Claim, outcome: _Outcome) -> None:
    if isinstance(outcome, UaceError) and outcome.code == "storage_unavailable":
        outcome = _Crash("the file storage did not answer")
    match outcome:
        case Results() | Attributions():
            try:
                rules = claim.options.gates if isinstance(claim.options, Options) else []
                jobs.succeed(backend.db, claim, outcome, partial(_judge, claim, rules) if rules else None)
            except OUTAGE as error:
                if (failure := outage_error(error)).code != "storage_full":
                    raise
                return _record(backend, claim, failure)
            log.info("The job succeeded")
        case UaceError():
            jobs.fail(backend.db, claim, outcome)
            log.info("The job failed with %s", outcome.code)
        case _Crash():
            jobs.crash(backend.db, claim, outcome.cause, backend.settings)
            log.warning("The job broke off: %s", outcome.cause)
        case None:
            jobs.release(backend.db, claim)
            log.info("The job was stopped")
    return None


def _patiently(write: Callable[[], None], stopping: threading.Event) -> None:
    """Outlast a database restart rather than throw a result away. The writes are safe to repeat."""
    deadline = time.monotonic() + _OUTAGE_PATIENCE_SECONDS
    while True:
        try:
            return write()
        except OUTAGE:
            if stopping.wait(1) or time.monotonic() > deadline:
                raise
