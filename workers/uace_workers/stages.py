"""Reporting a job's progress, and timing its stages."""

import time
from collections import defaultdict
from collections.abc import Callable

from uace.contract.jobs import Progress
from uace_workers.sharing.passes import Pass, Sharing


class Stages:
    """Reports progress, and times each stage."""

    def __init__(self, report: Callable[[Progress], None], sharing: Sharing | None = None) -> None:
        self._report, self._sharing = report, sharing
        self._stage, self._since = "inputs", time.perf_counter()
        self._seconds: dict[str, float] = defaultdict(float)

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        self._count()
        self._stage = stage
        self._report(Progress(stage=stage, done=done, total=total))

    def next_pass(self, stage: str) -> Pass:
        """Announce a pass that other workers might share. Each turn at a job must announce the same ones."""
        return self._sharing.next_pass(stage) if self._sharing else Pass()

    def _count(self) -> None:
        now = time.perf_counter()
        self._seconds[self._stage] += now - self._since
        self._since = now

    def seconds(self) -> dict[str, float]:
        """Return the time that each stage has taken so far."""
        self._count()
        return {stage: round(seconds, 3) for stage, seconds in self._seconds.items()}
