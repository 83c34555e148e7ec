"""An explanation: the concepts that each class relies on. Its report's routes are in `routes/reports.py`."""

from uace.contract.options import Options
from uace.contract.parts import ExplanationParts, describe
from uace_service.admission.explanation import admit
from uace_service.kinds.base import JobKind
from uace_service.store import results

KIND = JobKind(Options, describe(ExplanationParts), admit, results.write, report=None)
