"""The methods by name. Each takes a probe and its own entry of `method_options`."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from uace.contract.methods import MethodName, MethodOptions
from uace.methods.base import Estimate, Probe

# By name, so that a job imports only the libraries that its methods need.
METHODS: dict[MethodName, str] = {
    "uace": "uace:estimate",
    "ycbm": "lasso:ycbm",
    "ocbm": "ocbm:estimate",
    "simple": "lasso:simple",
    "tcav": "tcav:estimate",
    "bayes": "bayes:plain",
    "bayes_mc": "bayes:monte_carlo",
    "skit": "skit:marginal",
    "c_skit": "skit:conditional",
}


def run_method(name: MethodName, probe: Probe, options: MethodOptions) -> Estimate:
    method: Callable[[Probe, Any], Estimate] = resolve_name(f"uace.methods.{METHODS[name]}")
    estimate = method(probe, getattr(options, name))
    estimate.check_finite()
    return estimate
