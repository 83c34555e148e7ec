"""Running a method by its name.

A method is a field of `MethodOptions` and a module of the same name in this folder, with a function
`estimate(probe, options)`. It is imported when it is asked for, so a job loads only the libraries that it needs.
"""

from importlib import import_module

from uace.contract.methods import MethodName, MethodOptions
from uace.methods.base import Estimate, Probe


def run_method(name: MethodName, probe: Probe, options: MethodOptions) -> Estimate:
    """Fit the method to the probe, with its own entry of `options`. Raise if any number is not finite."""
    estimate: Estimate = import_module(f"uace.methods.{name}").estimate(probe, getattr(options, name))
    estimate.check_finite()
    return estimate
