"""Concept explanations with uncertainty: the library, the client and the command line.

Importing it loads no torch, NumPy or SQLAlchemy.
"""

from uace.activations import write_activations
from uace.client.client import Client
from uace.client.exporting import export
from uace.contract.attributions import AttributionOptions, AttributionReport, ImageConcepts
from uace.contract.decisions import Comparison, Gate
from uace.contract.discovery import Finding
from uace.contract.edits import Edit
from uace.contract.jobs import Job
from uace.contract.options import Options
from uace.contract.report import Report
from uace.contract.rules import Rule
from uace.errors import UaceError
from uace.explanation import Explanation, explain, load
from uace.version import __version__

__all__ = [
    "AttributionOptions",
    "AttributionReport",
    "Client",
    "Comparison",
    "Edit",
    "Explanation",
    "Finding",
    "Gate",
    "ImageConcepts",
    "Job",
    "Options",
    "Report",
    "Rule",
    "UaceError",
    "__version__",
    "explain",
    "export",
    "load",
    "write_activations",
]
