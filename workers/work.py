"""What the supervisor sends its child."""

from dataclasses import dataclass, field

from service.settings import Settings
from uace.contract.options import Options, Part


@dataclass(frozen=True)
class Work:
    owner: str
    inputs: dict[Part, str]
    options: Options
    settings: Settings
    log_context: dict[str, str] = field(default_factory=dict)
