"""The process that computes jobs, one after another. It ends when its stdin closes.

Over the socket that its argument names, a `Work` comes in, and `Progress` goes out, then an `Outcome`, a `Split`,
a `ShardDone` or a `UaceError`. It never writes to the database, and reads it only for an `unchanged` rule's baseline.
"""

import gc
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, BinaryIO

from PIL import Image

from uace.contract.parts import Part
from uace.errors import UaceError
from uace_service import logs
from uace_service.blobs import Blobs, blob_errors, key_of, open_blobs
from uace_service.finished import FinishedJob
from uace_service.lifeline import stop_with_parent
from uace_service.results import Outcome
from uace_service.splitting import ShardDone, Spent, Split
from uace_workers.caller import Caller
from uace_workers.device_errors import machines_fault
from uace_workers.runtime.messages import send_results
from uace_workers.sharing.passes import Sharing, SplitOff
from uace_workers.sharing.tasks import Task
from uace_workers.stages import Stages
from uace_workers.work import Work

if TYPE_CHECKING:
    import sqlalchemy as sa

    from uace_workers.runtime.shards import Shards

_LONG_JOB_SECONDS = 5
_NEXT_SHARD_SECONDS = 3
log = logging.getLogger(__name__)


class _StoredFiles(Mapping[Part, BinaryIO]):
    """A job's files, each fetched on first use and closed when `stack` ends. A shard uses few of them."""

    def __init__(self, work: Work[Any], blobs: Blobs, stack: ExitStack) -> None:
        self._work, self._blobs, self._stack = work, blobs, stack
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


def _missing(part: Part) -> UaceError:
    detail = f"The worker cannot find the `{part}` file. It and the API need the same UACE_STORAGE_URL."
    return UaceError("input_missing", detail, part)


def _take_turn(work: Work[Any], supervisor: Connection) -> Outcome | Split:
    blobs, clock = open_blobs(work.settings), Stages(supervisor.send)
    with ExitStack() as stack:
        files, sharing = dict(_StoredFiles(work, blobs, stack)), Sharing(work, blobs)
        caller = Caller(lambda now: clock(now.stage, now.done, now.total), _baseline_opener(work, stack), None, sharing)
        try:
            outcome: Outcome = import_module(f"uace_workers.{work.kind}.pipeline").run(files, work, caller)
        except SplitOff as off:
            spent = Spent(seconds=clock.seconds(), gpu=sharing.gpu, passes=off.number)
            return Split([task.model_dump(mode="json") for task in off.tasks], off.progress, spent)
    provenance = outcome.provenance
    provenance.seconds = work.spent.plus(Spent(seconds=provenance.seconds)).seconds
    provenance.device = work.spent.gpu or provenance.device
    return outcome


class _LastShards(ExitStack):
    """What the last shard loaded, which is kept while the next is likely to be of the same job."""

    shards: "Shards | None" = None

    def run(self, work: Work[Any], supervisor: Connection) -> ShardDone:
        from uace_workers.runtime.shards import Shards

        if not self.shards:
            blobs = open_blobs(work.settings)
            self.shards = Shards(_StoredFiles(work, blobs, self), work, blobs, self)
            self.callback(setattr, self, "shards", None)
        task, clock = Task.model_validate(work.task), Stages(supervisor.send)
        try:
            gpu = self.shards.run(task, clock)
        except FileNotFoundError as error:
            raise _missing("dataset") from error
        return ShardDone(task.steps, Spent(seconds=clock.seconds(), gpu=gpu))

    def can_serve(self, work: Work[Any]) -> bool:
        return bool(
            work.task and self.shards and (self.shards.work.id, self.shards.work.attempt) == (work.id, work.attempt)
        )


def _baseline_opener(work: Work[Any], stack: ExitStack) -> Callable[[str], FinishedJob]:
    """Return a function that opens stored jobs. It connects on first use, and disconnects when `stack` ends."""

    @cache
    def database() -> "sa.Engine":
        from uace_service.store.database import connect

        stack.callback((db := connect(work.settings)).dispose)
        return db

    def open_baseline(job_id: str) -> FinishedJob:
        from uace_service.store.stored_job import StoredJob

        return StoredJob.as_baseline(database(), work.owner, job_id)

    return open_baseline


def _answer(work: Work[Any], supervisor: Connection, last: _LastShards) -> None:
    logs.configure(work.settings.log_format)
    logs.context.set(work.log_context)
    try:
        with blob_errors():
            outcome = last.run(work, supervisor) if work.task else _take_turn(work, supervisor)
        send_results(supervisor, outcome)
    except UaceError as error:
        supervisor.send(UaceError(error.code, error.detail, error.part))  # Not a subclass, which would be imported.
    except Exception as error:
        log.exception("The job failed unexpectedly")
        detail = f"The job met an unexpected {type(error).__name__}. The worker's log has the cause."
        supervisor.send(machines_fault(error) or UaceError("internal_error", detail))


def _collect_garbage(*, everywhere: bool) -> None:
    """Free the last job's memory, on the GPU too. Unless `everywhere`, skip whatever outlived the last long job.

    Walking all of torch's objects takes 0.3 s, which is too long for a short job.
    """
    if everywhere:
        gc.unfreeze()
    gc.collect()
    if everywhere:
        gc.freeze()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()  # An idle worker keeps only its encoder on the card.


def _serve(work: Work[Any], supervisor: Connection) -> Work[Any] | None:
    """Do this work, and any shards of the same job that follow at once. Return other work, if that came instead."""
    with _LastShards() as last:
        while True:
            _answer(work, supervisor, last)
            if not (work.task and supervisor.poll(_NEXT_SHARD_SECONDS)):
                return None
            if not last.can_serve(work := supervisor.recv()):
                return work


def main() -> None:
    stop_with_parent()
    Image.MAX_IMAGE_PIXELS = None  # This process is ours alone, and the operator's limit applies instead.
    gc.set_threshold(10_000, 10, 100)  # Or walking the libraries again and again takes a tenth of their import.
    import_module("uace_workers.explanation.pipeline")  # The first job then need not wait for it.
    with Connection(int(sys.argv[1])) as supervisor, suppress(EOFError):
        work = None
        while True:
            work, started = work or supervisor.recv(), time.monotonic()
            work = _serve(work, supervisor)
            _collect_garbage(everywhere=time.monotonic() - started > _LONG_JOB_SECONDS)


if __name__ == "__main__":
    main()
