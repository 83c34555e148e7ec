"""What a pipeline needs from the process that runs it: a worker's, or a user's own."""

from collections.abc import Callable
from dataclasses import dataclass

from uace.contract.jobs import Progress
from uace.networks.classifiers.predictions import ModelSource
from uace.results.finished import FinishedJob, no_baseline
from uace.running.passes import SplitContext


@dataclass(frozen=True)
class Caller:
    on_progress: Callable[[Progress], None] = lambda _: None
    open_baseline: Callable[[str], FinishedJob] = no_baseline
    model: ModelSource | None = None
    """A model in memory, which is used in place of the part `model`."""
    sharing: SplitContext | None = None
    """The means to split passes among other workers, or None if the job runs in one process."""
