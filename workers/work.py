"""What the supervisor sends its child."""

from dataclasses import dataclass

from service.settings import Settings
from uace.contract.options import Options, Part


@dataclass(frozen=True)
class Work:
    owner: str
    inputs: dict[Part, str]
    options: Options
    settings: Settings
