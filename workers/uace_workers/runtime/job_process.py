"""The process that computes jobs, one after another. It ends when its stdin closes.

Over the socket that its argument names, a `Work` comes in, and `Progress` goes out, then an `Outcome` or
a `UaceError`. It never writes to the database, and reads it only for the baseline of an `unchanged` rule.
"""

import gc
import logging
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, BinaryIO

from PIL import Image

from uace.contract.parts import Part
from uace.errors import UaceError
from uace_service import logs
from uace_service.blobs import blob_errors, key_of, open_blobs
from uace_service.finished import FinishedJob
from uace_service.lifeline import stop_with_parent
from uace_service.results import Outcome
from uace_workers.caller import Caller
from uace_workers.device_errors import machines_fault
from uace_workers.runtime.messages import send_results
from uace_workers.work import Work

if TYPE_CHECKING:
    import sqlalchemy as sa

_LONG_JOB_SECONDS = 5
log = logging.getLogger(__name__)


def _run(work: Work[Any], supervisor: Connection) -> Outcome:
    blobs = open_blobs(work.settings)
    with blob_errors(), ExitStack() as stack:
        files: dict[Part, BinaryIO] = {}
        for part, artifact_id in work.inputs.items():
            try:
                files[part] = stack.enter_context(blobs.open(key_of(work.owner, artifact_id)))
            except FileNotFoundError as error:
                detail = f"The worker cannot find the `{part}` file. It and the API need the same UACE_STORAGE_URL."
                raise UaceError("input_missing", detail, part) from error
        caller = Caller(supervisor.send, _baseline_opener(work, stack))
        return import_module(f"uace_workers.{work.kind}.pipeline").run(files, work, caller)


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


def _answer(work: Work[Any], supervisor: Connection) -> None:
    logs.configure(work.settings.log_format)
    logs.context.set(work.log_context)
    try:
        send_results(supervisor, _run(work, supervisor))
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


def main() -> None:
    stop_with_parent()
    Image.MAX_IMAGE_PIXELS = None  # This process is ours alone, and the operator's limit applies instead.
    import_module("uace_workers.explanation.pipeline")  # The first job then need not wait for it.
    with Connection(int(sys.argv[1])) as supervisor, suppress(EOFError):
        while True:
            work, started = supervisor.recv(), time.monotonic()
            _answer(work, supervisor)
            _collect_garbage(everywhere=time.monotonic() - started > _LONG_JOB_SECONDS)


if __name__ == "__main__":
    main()
