"""A job as plain data, which the supervisor can send to another process."""

from dataclasses import dataclass, field
from typing import Generic

from typing_extensions import TypeVar

from uace.contract.options import JobOptions, Options
from uace.contract.parts import Part
from uace_service.settings import Settings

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
