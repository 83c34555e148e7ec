"""Deciding whether the rest of a pass goes to other workers.

A pass starts in the job's own process, which times it. If much is left, the job's turn ends with `SplitOff`. Once the
shards have filled the cache, the job starts again from the top, and finds the pass done.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from uace.contract.jobs import Progress
from uace.stats.columns import blocks
from uace_service.blobs import Blobs, key_of
from uace_service.formats.archive import Member
from uace_service.splitting import PACKS
from uace_workers.sharing.tasks import Task, locate, pack
from uace_workers.work import Work

_FEWEST_SHARDS = 4
_MOST_SHARDS = 2000
# The part of a shard's time for which a pass runs before its pace is trusted.
_TRIAL = 0.2
# For a worker that runs no network, and so cannot know the pace.
_CALLS_A_SHARD = 512
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rest:
    """The items that a pass has left: its images, or else its texts."""

    members: Sequence[Member]
    each: Sequence[Any]
    """What a shard must know of each item, as plain JSON values."""
    common: dict[str, Any]
    total: int
    """How many items the whole pass has."""
    steps_each: int = 1


class SplitOff(Exception):
    def __init__(self, tasks: list[Task], progress: Progress, number: int) -> None:
        self.tasks, self.progress, self.number = tasks, progress, number


@dataclass
class Sharing:
    """What the passes of one turn at a job have in common."""

    work: Work[Any]
    blobs: Blobs
    passes: int = 0
    gpu: str | None = None

    def next_pass(self, stage: str) -> "Pass":
        self.passes += 1
        return Pass(self, stage, self.passes)


@dataclass
class Pass:
    """One pass over a job's images or texts. With no `sharing` it is never split."""

    sharing: Sharing | None = None
    stage: str = ""
    number: int = 0
    _started: float = field(default=math.inf, init=False)

    @property
    def was_split(self) -> bool:
        return self.sharing is not None and self.number <= self.sharing.work.spent.passes

    def _open(self) -> Sharing | None:
        """Return the sharing, if this pass may be split."""
        return self.sharing if self.sharing and self.sharing.work.settings.can_split and not self.was_split else None

    def before_loading(self, rest: Callable[[], Rest], calls_each: float = 1) -> None:
        """Give the whole pass away, if this worker's role is not to run networks."""
        if self.was_split:
            log.warning("The cache lacks what shards computed. It is too small, or the workers' libraries differ")
        if (sharing := self._open()) and sharing.work.settings.worker_role == "estimates":
            raise self._split(sharing, rest(), math.ceil(_CALLS_A_SHARD / calls_each), 1)

    def start(self, devices: Sequence[str]) -> None:
        """Start the clock, once the networks are loaded."""
        self._started = time.monotonic()
        if self.sharing:
            self.sharing.gpu = next((device for device in devices if device != "cpu"), self.sharing.gpu)

    def try_out(self, one_item: Callable[[], None], left: int, unit: int, rest: Callable[[], Rest]) -> None:
        """Give the whole pass away if one item shows that other workers would wait long for the first `unit`.

        On a GPU, one item says nothing of a batch.
        """
        if not (sharing := self._open()) or sharing.gpu or left <= _FEWEST_SHARDS * unit:
            return
        one_item()
        seconds, wanted = time.monotonic() - self._started, sharing.work.settings.shard_seconds
        if 2 * unit * seconds > wanted and left * seconds > _FEWEST_SHARDS * wanted:
            raise self._split(sharing, rest(), wanted / seconds, unit)
        self._started = time.monotonic()

    def after(self, done: int, left: int, unit: int, rest: Callable[[], Rest]) -> None:
        """Give the rest away if it would take long. Shards hold whole `unit`s, so their batches are the pass's own."""
        if not (sharing := self._open()) or done % unit or left <= unit:
            return
        seconds, wanted = time.monotonic() - self._started, sharing.work.settings.shard_seconds
        if seconds > _TRIAL * wanted and left * seconds / done > _FEWEST_SHARDS * wanted:
            raise self._split(sharing, rest(), done * wanted / seconds, unit)

    def _split(self, sharing: Sharing, rest: Rest, size: float, unit: int) -> SplitOff:
        work, count, tasks = sharing.work, len(rest.each), list[Task]()
        size = unit * max(round(size / unit), math.ceil(count / _MOST_SHARDS / unit))
        for some in blocks(count, size):
            members, each = rest.members[some], list(rest.each[some])
            key, images = key_of(work.owner, work.inputs.get("dataset", "")), locate(members)
            if len(images) < len(members):
                key = f"{PACKS}/{work.owner}/{work.id}/{work.attempt}-{self.number}-{len(tasks)}"
                images = pack(members, sharing.blobs, key)
            steps = len(each) * rest.steps_each
            tasks.append(Task(stage=self.stage, common=rest.common, each=each, steps=steps, key=key, images=images))
        done, total = (rest.total - count) * rest.steps_each, rest.total * rest.steps_each
        return SplitOff(tasks, Progress(stage=self.stage, done=done, total=total), self.number)
