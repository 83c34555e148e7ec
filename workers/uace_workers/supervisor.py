"""Running one job or shard: claim it, supervise the child process that computes it, and record how it ended."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil
import tenacity

from uace.contract.jobs import Progress
from uace.contract.options import JobOptions
from uace.errors import UaceError
from uace.results.records import Outcome
from uace.running.splitting import ROLES, Role, ShardDone, Split
from uace.running.work import Work
from uace.storage.blobs import blob_errors
from uace_service import logs, quota
from uace_service.backend import Backend
from uace_service.forgetting import forget_unused
from uace_service.kinds import KINDS
from uace_service.settings import ServiceSettings
from uace_service.store import jobs, leases, shards, spare_room, turns
from uace_service.store.database import OUTAGE, full_error, is_full
from uace_service.store.leases import Claim
from uace_workers.launcher import Child, Launcher
from uace_workers.messages import receive
from uace_workers.time_sharing import Slot, TimeSharing

_TICK_SECONDS = 0.1
_RENEW_SECONDS = 0.5
_OUTAGE_TIMEOUT_SECONDS = 120
_BROKEN_GPU_PAUSE_SECONDS = 60
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Crash:
    cause: str
    before_starting: bool = False


_Success = Outcome | Split | ShardDone
_Ending = _Success | UaceError | _Crash | None
# Errors that count as a crash, so that the job is retried, each with its cause for the user.
_TRANSIENT = {
    "storage_unavailable": "the file storage did not answer",
    "database_unavailable": "the database did not answer",
}
_MEMORY = ("memory_limit", "out_of_memory")
# Errors after which the child process may be in a bad state, and is not reused.
_FATAL_TO_CHILD = (*_MEMORY, "time_limit", "device_unavailable", "internal_error", "method_failed")


def roles_of(settings: ServiceSettings) -> tuple[Role, ...]:
    return ROLES if settings.worker_role == "all" else (settings.worker_role,)


@dataclass(frozen=True)
class _Worker:
    launcher: Launcher
    stopping: threading.Event
    sharing: TimeSharing


def run_next_job(backend: Backend, launcher: Launcher, stopping: threading.Event) -> None:
    """Run the next job or shard to its end. If it is long, also run other owners' work in turns with it."""
    claim = None if stopping.is_set() else turns.claim_next(backend.db, backend.settings, roles_of(backend.settings))
    if claim is None:
        return
    sharing = TimeSharing(backend.settings)
    worker = _Worker(launcher, stopping, sharing)
    most = 1 + backend.settings.max_paused_jobs
    with ThreadPoolExecutor(most) as threads:
        running = {threads.submit(_run, backend, claim, worker, sharing.add())}
        while running := wait(running, timeout=_RENEW_SECONDS).not_done:
            if not sharing.is_turn_over:
                continue
            may_add = sharing.is_open and len(running) < most and not stopping.is_set()
            if may_add and (claim := _claim_for_unserved_owner(backend)):
                running.add(threads.submit(_run, backend, claim, worker, sharing.add()))
            else:
                sharing.next_turn()


def _claim_for_unserved_owner(backend: Backend) -> Claim | None:
    with suppress(*OUTAGE):
        if turns.anything_waits(backend.db):
            return turns.claim_next(backend.db, backend.settings, roles_of(backend.settings), only_unserved=True)
    return None


def _run(backend: Backend, claim: Claim, worker: _Worker, slot: Slot) -> None:
    ids = {"job_id": claim.id}
    if claim.request_id:
        ids["request_id"] = claim.request_id
    logs.context.set(ids)
    if claim.task:
        log.info("A shard started")
    else:
        log.info("Attempt %d %s", claim.attempt, "goes on" if claim.spent.passes else "started")
    try:
        try:
            outcome = _compute(backend, claim, worker, slot)
        finally:
            worker.sharing.remove(slot)
        has_broken_gpu = bool(claim.task) and isinstance(outcome, UaceError) and outcome.code == "device_unavailable"
        ending = _Crash("its worker could not use its GPU") if has_broken_gpu else outcome
        _retry_through_outage(lambda: _record(backend, claim, ending), worker.stopping)
        if has_broken_gpu:  # Pause, so that one broken GPU does not use up the attempts of every queued shard.
            worker.sharing.close()
            worker.stopping.wait(_BROKEN_GPU_PAUSE_SECONDS)
    except OUTAGE as error:
        log.warning("The database failed, so the reconciler will queue the job again: %s", error)
    except Exception:
        log.exception("The worker failed unexpectedly, so the reconciler will queue the job again")


def _compute(backend: Backend, claim: Claim, worker: _Worker, slot: Slot) -> _Ending:
    settings = backend.settings
    try:
        options = KINDS[claim.kind].options.parse(claim.options)
    except UaceError as error:  # An earlier release accepted them, and this one does not.
        return error
    work = Work(claim.owner, claim.inputs, options, settings, claim.kind, claim.id, dict(logs.context.get()))
    room_bytes = quota.left_by_uploads(backend, claim.owner)
    work = replace(work, attempt=claim.attempt, spent=claim.spent, task=claim.task, room_bytes=room_bytes)
    child = worker.launcher.take(None if settings.share_processes else claim.owner)
    outcome = None
    was_fresh = child.is_fresh
    try:
        outcome = _watch(backend, claim, work, child, worker, slot)
    finally:
        is_sound = isinstance(outcome, _Success) or (
            isinstance(outcome, UaceError) and outcome.code not in _FATAL_TO_CHILD
        )
        if is_sound and not worker.sharing.is_shared:  # An idle child must not hold memory that a running job needs.
            worker.launcher.keep(child)
        else:
            child.stop()
    if isinstance(outcome, UaceError) and outcome.code == "out_of_memory" and worker.sharing.is_shared:
        worker.sharing.close()
        return _Crash("it ran out of memory on a worker that it shared with another job")
    # A reused child may hold memory from earlier jobs, or have died while idle. Then try again with a new one.
    too_large = isinstance(outcome, UaceError) and outcome.code in _MEMORY
    if not was_fresh and (too_large or (isinstance(outcome, _Crash) and outcome.before_starting)):
        return _compute(backend, claim, worker, slot)
    return outcome


def _watch(
    backend: Backend, claim: Claim, work: Work[JobOptions], child: Child, worker: _Worker, slot: Slot
) -> _Ending:
    """Send the job to the child, enforce its turns and its limits, renew its lease, and return how it ended.

    Return None when this worker should let go of the job: it is stopping, the lease was not renewed, or the job does
    not fit beside the worker's other jobs.
    """
    settings = backend.settings
    pipe = child.pipe
    process = psutil.Process(child.process.pid)
    progress = Progress(stage="starting", done=0, total=0)
    checked = renewed = time.monotonic()
    seconds_left = settings.max_job_seconds - sum(claim.spent.seconds.values())
    with suppress(EOFError, OSError, psutil.NoSuchProcess):
        pipe.send(work)
        while not worker.stopping.is_set():
            if pipe.poll(_TICK_SECONDS):
                child.set_paused(False)  # It may have been paused in the middle of this message.
                message: Progress | _Success | UaceError = receive(pipe)
                if not isinstance(message, Progress):
                    return message
                progress = message
            has_turn = worker.sharing.has_turn(slot)
            # A child is not paused until it has answered. By then it has arranged to end with this process.
            child.set_paused(not has_turn and progress.stage != "starting")
            if has_turn:
                seconds_left -= time.monotonic() - checked
            checked = time.monotonic()
            if seconds_left < 0:
                return _limit_error("time_limit", f"{settings.max_job_seconds:g} seconds", "UACE_MAX_JOB_SECONDS")
            slot.memory_bytes = process.memory_info().rss
            if slot.memory_bytes > settings.max_job_memory_bytes:
                return _limit_error(
                    "memory_limit", f"{settings.max_job_memory_bytes:,} bytes", "UACE_MAX_JOB_MEMORY_BYTES"
                )
            if worker.sharing.must_leave(slot):
                log.info("The job does not fit in memory beside this worker's other jobs")
                worker.sharing.close()
                return None
            if time.monotonic() - renewed > _RENEW_SECONDS:
                try:
                    if not leases.renew(backend.db, claim, progress, settings):
                        return None
                except OUTAGE as error:
                    # Keep working through any other outage. If the lease expires, the next renewal finds out.
                    if is_full(error):
                        return full_error()
                renewed = time.monotonic()
    # A service manager signals every process at once, so at a shutdown the child may exit first.
    if worker.stopping.wait(0.2):
        return None
    code = child.process.poll()
    cause = f"its process was killed by signal {-code}" if code and code < 0 else "its process ended early"
    return _Crash(cause, before_starting=progress.stage == "starting")


def _limit_error(code: str, limit: str, setting: str) -> UaceError:
    detail = f"The job exceeded its limit of {limit}. Send less, or ask the operator to raise {setting}."
    return UaceError(code, detail)


def _record(backend: Backend, claim: Claim, outcome: _Ending) -> None:
    if isinstance(outcome, _Success):
        try:
            _record_success(backend, claim, outcome)
        except UaceError as error:
            outcome = error
        except OUTAGE as error:
            if not is_full(error):
                raise
            outcome = full_error()
    if not isinstance(outcome, _Success):
        with spare_room.borrowed(backend.db):
            _record_other_ending(backend, claim, outcome)
    if not jobs.exists(backend.db, claim.id):  # It was deleted as it ran, and may have written files since.
        with suppress(UaceError), blob_errors():
            forget_unused(backend, claim.owner)


def _record_success(backend: Backend, claim: Claim, outcome: _Success) -> None:
    match outcome:
        case Split():
            if shards.split(backend.db, claim, outcome):
                backend.broker.publish([claim.id] * len(outcome.tasks), "networks")
                log.info("The job was split into %d shards", len(outcome.tasks))
        case ShardDone():
            if shards.succeed(backend.db, claim, outcome):
                backend.broker.publish([claim.id])
        case Outcome():
            jobs.succeed(backend.db, claim, outcome, KINDS[claim.kind].write)
            log.info("The job succeeded")


def _record_other_ending(backend: Backend, claim: Claim, outcome: UaceError | _Crash | None) -> None:
    if isinstance(outcome, UaceError) and outcome.code in _TRANSIENT:
        outcome = _Crash(_TRANSIENT[outcome.code])
    match outcome:
        case UaceError():
            leases.fail(backend.db, claim, outcome)
            log.info("The job failed with %s", outcome.code)
        case _Crash():
            leases.crash(backend.db, claim, outcome.cause, backend.settings)
            log.warning("The job broke off: %s", outcome.cause)
        case None:
            leases.release(backend.db, claim)
            log.info("The job was stopped")


def _retry_through_outage(write: Callable[[], None], stopping: threading.Event) -> None:
    """Retry `write` through a database restart rather than throw a result away. The writes are safe to repeat."""
    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(OUTAGE),
        wait=tenacity.wait_fixed(1),
        sleep=tenacity.sleep_using_event(stopping),
        stop=tenacity.stop_after_delay(_OUTAGE_TIMEOUT_SECONDS) | tenacity.stop_when_event_set(stopping),
        reraise=True,
    )(write)
