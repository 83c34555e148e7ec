"""The kinds of job, by name.

Each other module in this folder that has a `KIND` is one. A kind called `x` gets the routes under `/xs`, and a
worker computes it with `uace_workers.x.pipeline.run`.
"""

import pkgutil
from importlib import import_module
from pathlib import Path

from uace_service.kinds.base import AnyKind

_NAMES = {found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])} - {"base", "registry"}
# Explanations come first in the API's documentation.
KINDS: dict[str, AnyKind] = {
    name: import_module(f"{__package__}.{name}").KIND for name in ["explanation", *sorted(_NAMES)]
}
