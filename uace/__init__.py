"""Concept explanations with uncertainty. This package is the client side: importing it imports no torch."""

from importlib.metadata import version

from uace.activations import write_activations
from uace.client import Client
from uace.contract.attributions import AttributionOptions, AttributionReport, ImageConcepts
from uace.contract.decisions import Comparison, Gate
from uace.contract.jobs import Job
from uace.contract.options import Options
from uace.contract.report import Report
from uace.contract.rules import Rule
from uace.errors import UaceError

__version__ = version("uace")
__all__ = [
    "AttributionOptions",
    "AttributionReport",
    "Client",
    "Comparison",
    "Gate",
    "ImageConcepts",
    "Job",
    "Options",
    "Report",
    "Rule",
    "UaceError",
    "__version__",
    "write_activations",
]
