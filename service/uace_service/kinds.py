"""The two kinds of job, and how the service validates and stores each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import sqlalchemy as sa

from uace.contract.attributions import AttributionOptions
from uace.contract.options import JobOptions, Options
from uace.contract.parts import About, AttributionParts, ExplanationParts, Part, describe
from uace.inputs.admission.attribution import admit_attribution
from uace.inputs.admission.explanation import admit
from uace.settings import Settings
from uace_service.store import attributions, results


@dataclass(frozen=True)
class JobKind:
    options: type[JobOptions]
    parts: Mapping[Part, About]
    admit: Callable[[Mapping[Part, BinaryIO], Any, Settings], JobOptions]
    """Validates the files and options, and returns the options with the defaults filled in."""
    write: Callable[[sa.Connection, str, Any], None]
    """Stores what the pipeline returned, under the job's id."""


KINDS = {
    "explanation": JobKind(Options, describe(ExplanationParts), admit, results.write),
    "attribution": JobKind(AttributionOptions, describe(AttributionParts), admit_attribution, attributions.write),
}
