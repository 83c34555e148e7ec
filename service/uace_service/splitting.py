"""What a job that is split over workers hands to the store, in place of results."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel

from uace.contract.jobs import Progress

# A job's own turns are `estimates`, and its shards `networks`.
Role = Literal["estimates", "networks"]
ROLES: tuple[Role, ...] = get_args(Role)
# Under it, by owner and job, lie copies of those images that cannot be read from a range of their archive.
PACKS = "shards"


class Spent(BaseModel):
    """The work that is behind a job."""

    seconds: dict[str, float] = {}
    """By stage, and summed over workers."""
    gpu: str | None = None
    passes: int = 0
    """The number of the last pass that was split. None is split twice, so a cache that loses rows cannot stall it."""

    def plus(self, other: "Spent") -> "Spent":
        seconds: Counter[str] = Counter()
        for part in (self, other):
            seconds.update(part.seconds)
        rounded = {stage: round(value, 3) for stage, value in seconds.items()}
        return Spent(seconds=rounded, gpu=self.gpu or other.gpu, passes=max(self.passes, other.passes))


@dataclass(frozen=True)
class Split:
    tasks: list[dict[str, Any]]
    """One for each shard. Only workers read them."""
    progress: Progress
    spent: Spent


@dataclass(frozen=True)
class ShardDone:
    steps: int
    """Its part of the job's progress."""
    spent: Spent
