"""What the supervisor sends its child."""

from dataclasses import dataclass, field
from typing import Generic

from typing_extensions import TypeVar

from uace.contract.options import JobOptions, Options, Part
from uace_service.settings import Settings

_Options = TypeVar("_Options", bound=JobOptions, default=Options, covariant=True)


@dataclass(frozen=True)
class Work(Generic[_Options]):
    owner: str
    inputs: dict[Part, str]
    options: _Options
    settings: Settings
    log_context: dict[str, str] = field(default_factory=dict)
