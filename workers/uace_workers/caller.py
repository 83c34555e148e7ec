"""What a pipeline needs from the process that runs it: a worker's, or a user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from uace.contract.jobs import Progress
from uace.contract.parts import Part
from uace.errors import UaceError
from uace_service.finished import FinishedJob
from uace_workers.classifiers.predictions import ModelSource
from uace_workers.sharing.passes import Sharing

Files = Mapping[Part, BinaryIO]


def no_baseline(job_id: str) -> FinishedJob:
    detail = f"There is no job {job_id!r} outside a service. Use `explanation.gate(rules, baseline=other)`."
    raise UaceError("unknown_baseline", detail, "rules")


@dataclass(frozen=True)
class Caller:
    on_progress: Callable[[Progress], None] = lambda _: None
    open_baseline: Callable[[str], FinishedJob] = no_baseline
    model: ModelSource | None = None
    """A model in memory, which is used in place of the part `model`."""
    sharing: Sharing | None = None
    """The way to other workers, if there can be any."""
