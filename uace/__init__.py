"""Concept explanations with uncertainty. This package is the client side: it never imports torch."""

from importlib.metadata import version

from uace.client import Client
from uace.contract.jobs import Job
from uace.contract.options import Options
from uace.contract.report import Report
from uace.errors import UaceError

__version__ = version("uace")
__all__ = ["Client", "Job", "Options", "Report", "UaceError", "__version__"]
