"""What the service must know of a kind of job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, Generic, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel

from uace.contract.jobs import Job
from uace.contract.options import JobOptions
from uace.contract.parts import About, Part
from uace_service.results import Outcome
from uace_service.settings import Settings

_Options = TypeVar("_Options", bound=JobOptions)
_Outcome = TypeVar("_Outcome", bound=Outcome)


@dataclass(frozen=True)
class WholeReport(Generic[_Outcome]):
    """A report that is always read whole. Its two routes, JSON and HTML, are made from this."""

    model: type[BaseModel]
    read: Callable[[sa.Connection, str], _Outcome]
    """The function that reads back what was stored under a job's id. The next two get no connection."""
    answer: Callable[[_Outcome], BaseModel]
    render: Callable[[Job, _Outcome], str]


@dataclass(frozen=True)
class JobKind(Generic[_Options, _Outcome]):
    options: type[_Options]
    parts: Mapping[Part, About]
    admit: Callable[[Mapping[Part, BinaryIO], _Options, Settings], _Options]
    """The function that refuses what cannot work, and returns the options with their defaults settled."""
    write: Callable[[sa.Connection, str, _Outcome], None]
    """The function that stores what the pipeline returned, under the job's id."""
    report: WholeReport[_Outcome] | None
    """How to read and render the report, or None for a kind whose report has routes of its own."""


AnyKind = JobKind[Any, Any]
