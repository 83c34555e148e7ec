"""A job as plain data, which the supervisor can send to another process."""

from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from uace.contract.options import JobOptions, Options
from uace.contract.parts import Part
from uace_service.settings import Settings
from uace_service.splitting import Spent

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
    spent: Spent = field(default_factory=Spent)
    """The work of its earlier turns and shards."""
    task: dict[str, Any] | None = None
    """The shard to compute, or None for a turn at the job itself."""
