"""The methods by name. Each takes a probe and its own entry of `method_options`."""

from collections.abc import Callable
from typing import Any

from uace.contract.options import MethodName
from workers.methods import uace
from workers.methods.base import Estimate, Probe

METHODS: dict[MethodName, Callable[[Probe, Any], Estimate]] = {
    "uace": uace.estimate,
}
