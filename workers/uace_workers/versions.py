"""The versions of the libraries that a result can depend on."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

_LIBRARIES = (
    "uace numpy scipy scikit-learn pillow torch torchvision timm open-clip-torch transformers onnxruntime pyro-ppl"
)


@cache
def library_versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in _LIBRARIES.split():
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found
