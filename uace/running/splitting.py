"""The records that a split job and its shards return to the supervisor, in place of results."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pydantic import BaseModel

from uace.contract.jobs import Progress

# A worker's role says what it may claim: `estimates` for jobs themselves, and `networks` for their shards.
Role = Literal["estimates", "networks"]
ROLES: tuple[Role, ...] = get_args(Role)


class WorkDone(BaseModel):
    """What a split job and its shards have used so far. It is stored in `jobs.spent`."""

    seconds: dict[str, float] = {}
    """By stage, and summed over workers."""
    gpu: str | None = None
    precision: str | None = None
    """The encoder's precision on the job's first worker, which all later work on the job must use too."""
    passes: int = 0
    """The number of the last pass that was split. None is split twice, so a job ends even if the cache loses rows."""

    def plus(self, other: "WorkDone") -> "WorkDone":
        seconds: Counter[str] = Counter()
        for part in (self, other):
            seconds.update(part.seconds)
        rounded = {stage: round(value, 3) for stage, value in seconds.items()}
        return WorkDone(
            seconds=rounded,
            gpu=self.gpu or other.gpu,
            precision=self.precision or other.precision,
            passes=max(self.passes, other.passes),
        )


@dataclass(frozen=True)
class Split:
    tasks: list[dict[str, Any]]
    """One for each shard. Only workers read them."""
    progress: Progress
    spent: WorkDone


@dataclass(frozen=True)
class ShardDone:
    steps: int
    """How many steps the shard adds to the job's progress."""
    spent: WorkDone
