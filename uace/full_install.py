"""The library's one way to the service and the workers, which the distribution `uace-client` does not have."""

from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from uace.errors import UaceError


def require(feature: str) -> None:
    """Raise, with what to install, unless the service and the workers are here."""
    if find_spec("uace_workers") is None:
        raise UaceError(
            "not_installed",
            f"{feature} needs the package `uace`, and this is only `uace-client`. Run `pip uninstall uace-client` and "
            "install `uace` from its repository, or use a service with `uace.Client`, --url or UACE_URL.",
        )


def load(name: str, feature: str) -> Any:
    """Import and return `module:function` from the service or the workers."""
    require(feature)
    return resolve_name(name)
