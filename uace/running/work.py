"""A job as plain data, which the supervisor can send to another process."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from uace.contract.options import JobOptions, Options
from uace.contract.parts import Part
from uace.running.splitting import WorkDone
from uace.settings import Settings

_Options = TypeVar("_Options", bound=JobOptions, default=Options, covariant=True)


@dataclass(frozen=True)
class Work(Generic[_Options]):
    owner: str
    inputs: dict[Part, str]
    """The artifact id of each part's file."""
    options: _Options
    """The job's options, as admission returned them."""
    settings: Settings
    kind: str = "explanation"
    id: str = ""
    log_context: dict[str, str] = field(default_factory=dict)
    attempt: int = 1
    spent: WorkDone = field(default_factory=WorkDone)
    """For a job that was split, the work of its earlier runs and its shards."""
    task: dict[str, Any] | None = None
    """The shard to compute, or None to run the job itself."""
    room_bytes: float = math.inf
    """What the owner's uploads leave of the storage quota, for the cache and for copies of images."""
    is_local: bool = False
    """Whether it runs in a user's own process. What it caches then belongs to no job, so no service deletes it."""
