"""The versions of the libraries that a result can depend on."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from uace.version import __version__

# Those that decode images and run networks. The cache is keyed on them.
NETWORK_LIBRARIES = (
    *("numpy", "pillow", "torch", "torchvision", "timm", "open-clip-torch"),
    *("transformers", "tokenizers", "sentencepiece", "onnxruntime", "peft", "pydicom", "pi-heif", "imagecodecs"),
    *("pylibjpeg", "pylibjpeg-libjpeg", "pylibjpeg-openjpeg"),
)
_OTHERS = ("scipy", "scikit-learn", "pyro-ppl")


@cache
def installed(*libraries: str) -> dict[str, str]:
    """Return the version of each of these libraries that is installed."""
    found = {}
    for library in libraries:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found


def library_versions() -> dict[str, str]:
    """Return the versions for a report's provenance."""
    return {"python": platform.python_version(), "uace": __version__} | installed(*NETWORK_LIBRARIES, *_OTHERS)
