"""The process that computes jobs, one after another. It ends when its stdin closes.

Its argument is the file descriptor of a socket to the supervisor. For each `Work` that it receives, it sends `Progress`
messages, and then one `Outcome`, `Split`, `ShardDone` or `UaceError`. It never writes to the database, and reads it
only for an `unchanged` rule's baseline.
"""

import gc
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, BinaryIO

from uace.contract.parts import Part
from uace.errors import UaceError
from uace.networks.device_errors import machines_fault
from uace.networks.precision import job_precision
from uace.pipelines.caller import Caller
from uace.pipelines.explanation import pipeline as explanation_pipeline
from uace.results.finished import FinishedJob
from uace.results.records import Outcome
from uace.running.passes import SplitContext, SplitRequested
from uace.running.process_tuning import tune_this_process
from uace.running.splitting import ShardDone, Split, WorkDone
from uace.running.stages import Stages
from uace.running.tasks import Task
from uace.running.work import Work
from uace.storage.blobs import Blobs, blob_errors, key_of, open_blobs
from uace_service import logs
from uace_service.lifeline import stop_with_parent
from uace_service.settings import ServiceSettings
from uace_workers.messages import send_results

if TYPE_CHECKING:
    import sqlalchemy as sa

    from uace_workers.shards import Shards

_LONG_JOB_SECONDS = 5
_NEXT_SHARD_SECONDS = 3
log = logging.getLogger(__name__)


class _StoredFiles(Mapping[Part, BinaryIO]):
    """A job's files, each fetched on first use and closed when `stack` ends. A shard uses few of them."""

    def __init__(self, work: Work[Any], blobs: Blobs, stack: ExitStack) -> None:
        self._work = work
        self._blobs = blobs
        self._stack = stack
        self._opened: dict[Part, BinaryIO] = {}

    def __getitem__(self, part: Part) -> BinaryIO:
        if part not in self._opened:
            try:
                file = self._blobs.open(key_of(self._work.owner, self._work.inputs[part]))
            except FileNotFoundError as error:
                raise _missing(part) from error
            self._opened[part] = self._stack.enter_context(file)
        return self._opened[part]

    def __contains__(self, part: object) -> bool:
        return part in self._work.inputs

    def __iter__(self) -> Iterator[Part]:
        return iter(self._work.inputs)

    def __len__(self) -> int:
        return len(self._work.inputs)


def _service_settings(work: Work[Any]) -> ServiceSettings:
    assert isinstance(work.settings, ServiceSettings)
    return work.settings


def _missing(part: Part) -> UaceError:
    detail = f"The worker cannot find the `{part}` file. It and the API need the same UACE_STORAGE_URL."
    return UaceError("input_missing", detail, part)


def _run_pipeline(files: Mapping[Part, BinaryIO], work: Work[Any], caller: Caller) -> Outcome:
    if work.kind == "explanation":
        return explanation_pipeline.run(files, work, caller)
    from uace.pipelines.attribution import pipeline  # It imports torch, which many explanations never need.

    return pipeline.run(files, work, caller)


def _run_job(work: Work[Any], supervisor: Connection) -> Outcome | Split:
    """Run the job's pipeline from the start, until it finishes or asks to be split into shards."""
    blobs = open_blobs(work.settings)
    clock = Stages(supervisor.send)
    with ExitStack() as stack:
        files = dict(_StoredFiles(work, blobs, stack))
        sharing = SplitContext(work, blobs)
        if work.attempt > 1 or work.spent.passes:
            sharing.delete_copies()
        caller = Caller(lambda now: clock(now.stage, now.done, now.total), _baseline_opener(work, stack), None, sharing)
        try:
            outcome = _run_pipeline(files, work, caller)
        except SplitRequested as split:
            precision = job_precision(work)
            spent = WorkDone(seconds=clock.seconds(), gpu=sharing.gpu, precision=precision, passes=split.number)
            return Split([task.model_dump(mode="json") for task in split.tasks], split.progress, spent)
    provenance = outcome.provenance
    provenance.seconds = work.spent.plus(WorkDone(seconds=provenance.seconds)).seconds
    provenance.device = work.spent.gpu or provenance.device
    return outcome


class _ShardRunner(ExitStack):
    """Keeps the files and networks that the last shard loaded, in case the next shard is of the same job."""

    shards: "Shards | None" = None

    def run(self, work: Work[Any], supervisor: Connection) -> ShardDone:
        from uace_workers.shards import Shards

        if not self.shards:
            blobs = open_blobs(work.settings)
            self.shards = Shards(_StoredFiles(work, blobs, self), work, blobs, self)
            self.callback(setattr, self, "shards", None)
        task = Task.model_validate(work.task)
        clock = Stages(supervisor.send)
        try:
            gpu = self.shards.run(task, clock)
        except FileNotFoundError as error:
            raise _missing("dataset") from error
        return ShardDone(task.steps, WorkDone(seconds=clock.seconds(), gpu=gpu))

    def can_serve(self, work: Work[Any]) -> bool:
        if not (work.task and self.shards):
            return False
        return (self.shards.work.id, self.shards.work.attempt) == (work.id, work.attempt)


def _baseline_opener(work: Work[Any], stack: ExitStack) -> Callable[[str], FinishedJob]:
    """Return a function that opens stored jobs. It connects on first use, and disconnects when `stack` ends."""

    @cache
    def database() -> "sa.Engine":
        from uace_service.store.database import connect

        stack.callback((db := connect(_service_settings(work))).dispose)
        return db

    def open_baseline(job_id: str) -> FinishedJob:
        from uace_service.store.stored_job import StoredJob

        return StoredJob.as_baseline(database(), work.owner, job_id)

    return open_baseline


def _answer(work: Work[Any], supervisor: Connection, last: _ShardRunner) -> None:
    logs.configure(_service_settings(work).log_format)
    logs.context.set(work.log_context)
    try:
        with blob_errors():
            outcome = last.run(work, supervisor) if work.task else _run_job(work, supervisor)
        send_results(supervisor, outcome)
    except UaceError as error:
        # Send the base class: to unpickle a subclass, the supervisor would have to import its module.
        supervisor.send(UaceError(error.code, error.detail, error.part))
    except Exception as error:
        log.exception("The job failed unexpectedly")
        detail = f"The job failed with an unexpected {type(error).__name__}. The worker's log has the cause."
        supervisor.send(machines_fault(error) or UaceError("internal_error", detail))


def _collect_garbage(*, everywhere: bool) -> None:
    """Free the last job's memory, on the GPU too. Unless `everywhere`, skip what survived the last full collection.

    Walking all of torch's objects takes 0.3 s, which is too long for a short job.
    """
    if everywhere:
        gc.unfreeze()
    gc.collect()
    if everywhere:
        gc.freeze()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()  # An idle worker keeps only its encoder on the GPU.


def _serve(work: Work[Any], supervisor: Connection) -> Work[Any] | None:
    """Run this job or shard, then any shards of the same job that arrive at once. Return any other work received."""
    with _ShardRunner() as last:
        while True:
            _answer(work, supervisor, last)
            if not (work.task and supervisor.poll(_NEXT_SHARD_SECONDS)):
                return None
            if not last.can_serve(work := supervisor.recv()):
                return work


def main() -> None:
    stop_with_parent()
    tune_this_process()
    with Connection(int(sys.argv[1])) as supervisor, suppress(EOFError):
        work = None
        while True:
            work = work or supervisor.recv()
            started = time.monotonic()
            work = _serve(work, supervisor)
            _collect_garbage(everywhere=time.monotonic() - started > _LONG_JOB_SECONDS)


if __name__ == "__main__":
    main()
