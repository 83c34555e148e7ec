"""A job's progress."""

import time
from collections import defaultdict
from collections.abc import Callable

from uace.contract.jobs import Progress


class Stages:
    """Reports progress, and times each stage."""

    def __init__(self, report: Callable[[Progress], None]) -> None:
        self._report = report
        self._stage, self._since = "inputs", time.perf_counter()
        self.seconds: dict[str, float] = defaultdict(float)

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        now = time.perf_counter()
        self.seconds[self._stage] += now - self._since
        self._stage, self._since = stage, now
        self._report(Progress(stage=stage, done=done, total=total))

    def rounded(self) -> dict[str, float]:
        return {stage: round(seconds, 3) for stage, seconds in self.seconds.items()}
