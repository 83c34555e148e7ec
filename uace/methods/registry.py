"""Running a method by its name.

To add a method, add a field to `MethodOptions` and a module of the same name in this folder, with a function
`estimate(probe, options)`. The module is imported on demand, so a job loads only the libraries that it needs.
"""

from dataclasses import replace
from importlib import import_module

from uace.contract.methods import MethodName, MethodOptions
from uace.methods.base import Estimate, Probe


def run_method(name: MethodName, probe: Probe, options: MethodOptions) -> Estimate:
    """Fit the method to the probe, with its own entry of `options`. Raise if any number is not finite."""
    estimate: Estimate = import_module(f"uace.methods.{name}").estimate(probe.independent, getattr(options, name))
    estimate.check_finite()
    if estimate.significant is None or probe.beats_decoys is None or estimate.from_annotations:
        return estimate
    return replace(estimate, significant=estimate.significant & probe.beats_decoys)
