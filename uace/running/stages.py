"""Reporting a job's progress, and timing its stages."""

import time
from collections import defaultdict
from collections.abc import Callable

from uace.contract.jobs import Progress
from uace.contract.model import Preprocessing
from uace.running.passes import Pass, SplitContext


class Stages:
    """Reports progress, and times each stage."""

    def __init__(self, report: Callable[[Progress], None], sharing: SplitContext | None = None) -> None:
        self._report = report
        self._sharing = sharing
        self._stage = "inputs"
        self._since = time.perf_counter()
        self._seconds: dict[str, float] = defaultdict(float)

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        self._count()
        self._stage = stage
        self._report(Progress(stage=stage, done=done, total=total))

    def next_pass(self, stage: str) -> Pass:
        """Start a pass that may be split. Passes are numbered, so every run of a job must start the same ones."""
        return self._sharing.next_pass(stage) if self._sharing else Pass()

    def share_preprocessing(self, found: Preprocessing) -> None:
        """Make the shards of all later passes use the preprocessing that the job found."""
        if self._sharing:
            self._sharing.preprocess = found

    def _count(self) -> None:
        now = time.perf_counter()
        self._seconds[self._stage] += now - self._since
        self._since = now

    def seconds(self) -> dict[str, float]:
        """Return the time that each stage has taken so far."""
        self._count()
        return {stage: round(seconds, 3) for stage, seconds in self._seconds.items()}
