"""Deciding whether to split a pass into shards for other workers. A pass is one loop over a job's images or texts.

A pass starts in the job's own process, which measures its speed. If the remaining items would take long, the pass
raises `SplitRequested` and the job gives up its worker. The shards write their outputs to the cache. The job then runs
again from the start, and finds all of that pass's outputs cached.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from uace.contract.jobs import Progress
from uace.contract.model import Preprocessing
from uace.errors import UaceError
from uace.inputs.archive import Member
from uace.running.tasks import Task, locate, pack
from uace.running.work import Work
from uace.stats.columns import blocks
from uace.storage.blobs import SHARD_IMAGES, Blobs, copied_bytes, key_of

_FEWEST_SHARDS = 4
_MOST_SHARDS = 2000
# A pass must run for this fraction of `shard_seconds` before its measured speed is used.
_MEASURING_FRACTION = 0.2
# The size of a shard, in network calls, when the worker runs no network and so cannot measure the speed.
_CALLS_A_SHARD = 512
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemainingItems:
    """The images or texts that a pass has not processed yet. For texts, `members` is empty."""

    members: Sequence[Member]
    each: Sequence[Any]
    """What a shard must know of each item, as plain JSON values."""
    common: dict[str, Any]
    """What a shard must know that is the same for all items."""
    total: int
    """How many items the whole pass has."""
    steps_each: int = 1


class SplitRequested(Exception):
    """Stops the pipeline, so that the worker can queue these tasks as shards. `number` is that of the pass."""

    def __init__(self, tasks: list[Task], progress: Progress, number: int) -> None:
        self.tasks = tasks
        self.progress = progress
        self.number = number


@dataclass
class SplitContext:
    """The state that all passes share during one run of a job's pipeline."""

    work: Work[Any]
    blobs: Blobs
    passes: int = 0
    gpu: str | None = None
    preprocess: Preprocessing | None = None
    """The preprocessing that the job found from `expected`, which its shards must use too."""

    def next_pass(self, stage: str) -> "Pass":
        self.passes += 1
        return Pass(self, stage, self.passes)

    @property
    def copies(self) -> str:
        """The storage prefix of the job's copies of images. Each name below it starts with the attempt's number."""
        return f"{SHARD_IMAGES}/{self.work.owner}/{self.work.id}"

    def delete_copies(self) -> None:
        """Delete the images that were copied for earlier passes. Call this when none of the job's shards is left."""
        for entry in self.blobs.entries(self.copies):
            # A worker that has lost its lease must not delete those of the attempt that replaced it.
            if int(entry.key.rpartition("/")[2].partition("-")[0]) <= self.work.attempt:
                self.blobs.delete(entry.key)

    def check_quota(self, members: Sequence[Member]) -> None:
        """Raise unless the owner's quota has room for the copies that shards would need of these images."""
        size = sum(member.size for member in members if not member.locate)
        if size and size > (room := self.work.room_bytes - copied_bytes(self.blobs, self.work.owner)):
            detail = (
                f"To share the job among workers, {size:,} bytes of its images must be copied, and your storage quota "
                f"has {max(room, 0):,} left (UACE_MAX_OWNER_BYTES). Send a zip, which needs no copy, wait for your "
                "other jobs to end, or delete some."
            )
            raise UaceError("quota_exceeded", detail, "dataset")


@dataclass
class Pass:
    """One loop over a job's images or texts, which may be split into shards. Without `sharing` it never is."""

    sharing: SplitContext | None = None
    stage: str = ""
    number: int = 0
    _started: float = field(default=math.inf, init=False)

    @property
    def was_split(self) -> bool:
        return self.sharing is not None and self.number <= self.sharing.work.spent.passes

    def _if_splittable(self) -> SplitContext | None:
        """Return the context, if this pass may be split."""
        if self.sharing and self.sharing.work.settings.can_split and not self.was_split:
            return self.sharing
        return None

    def before_loading(self, rest: Callable[[], RemainingItems], calls_each: float = 1) -> None:
        """Call before loading networks. If this worker's role is not to run them, hand the whole pass to shards."""
        if self.was_split:
            log.warning("The cache lacks what shards computed. It is too small, or the workers' libraries differ")
        if (sharing := self._if_splittable()) and sharing.work.settings.worker_role == "estimates":
            raise self._split(sharing, rest(), math.ceil(_CALLS_A_SHARD / calls_each), 1)

    def start(self, devices: Sequence[str]) -> None:
        """Start the clock, once the networks are loaded."""
        self._started = time.monotonic()
        if self.sharing:
            self.sharing.gpu = next((device for device in devices if device != "cpu"), self.sharing.gpu)

    def try_out(self, one_item: Callable[[], None], left: int, unit: int, rest: Callable[[], RemainingItems]) -> None:
        """Time one item, and split a long pass at once if other workers would wait long for its first `unit` items.

        This is skipped on a GPU, where the time of one item does not predict that of a batch.
        """
        if not (sharing := self._if_splittable()) or sharing.gpu or left <= _FEWEST_SHARDS * unit:
            return
        one_item()
        seconds = time.monotonic() - self._started
        wanted = sharing.work.settings.shard_seconds
        if 2 * unit * seconds > wanted and left * seconds > _FEWEST_SHARDS * wanted:
            raise self._split(sharing, rest(), wanted / seconds, unit)
        self._started = time.monotonic()

    def after(self, done: int, left: int, unit: int, rest: Callable[[], RemainingItems]) -> None:
        """Call after each item. Splits the remaining items if they would take long.

        Each shard gets a multiple of `unit` items, so that the batches are the same as in a pass that is not split.
        """
        if not (sharing := self._if_splittable()) or done % unit or left <= unit:
            return
        seconds = time.monotonic() - self._started
        wanted = sharing.work.settings.shard_seconds
        if seconds > _MEASURING_FRACTION * wanted and left * seconds / done > _FEWEST_SHARDS * wanted:
            raise self._split(sharing, rest(), done * wanted / seconds, unit)

    def _split(self, sharing: SplitContext, rest: RemainingItems, size: float, unit: int) -> SplitRequested:
        sharing.check_quota(rest.members)
        work = sharing.work
        count = len(rest.each)
        tasks = list[Task]()
        size = unit * max(round(size / unit), math.ceil(count / _MOST_SHARDS / unit))
        for some in blocks(count, size):
            members = rest.members[some]
            each = list(rest.each[some])
            key = key_of(work.owner, work.inputs.get("dataset", ""))
            images = locate(members)
            if len(images) < len(members):
                key = f"{sharing.copies}/{work.attempt}-{self.number}-{len(tasks)}"
                images = pack(members, sharing.blobs, key)
            steps = len(each) * rest.steps_each
            task = Task(
                stage=self.stage,
                common=rest.common,
                each=each,
                steps=steps,
                key=key,
                images=images,
                preprocess=sharing.preprocess,
            )
            tasks.append(task)
        done = (rest.total - count) * rest.steps_each
        total = rest.total * rest.steps_each
        return SplitRequested(tasks, Progress(stage=self.stage, done=done, total=total), self.number)
