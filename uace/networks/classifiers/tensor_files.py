"""Reading the tensors from a checkpoint, without running any code from the file."""

import argparse
import collections
import datetime
import json
import pathlib
import pickle
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
import torch
from torch.torch_version import TorchVersion
from torchvision.transforms import InterpolationMode

from uace.errors import UaceError
from uace.inputs.checkpoint import WAY_OUT, invalid
from uace.networks.classifiers.recorded import Recorded

Tensors = dict[str, torch.Tensor]
Saved = dict[str, Tensors]
"""A file's dicts of tensors, each under the dotted path of the containers around it."""


def _plain_data_types() -> list[Any]:
    """List the types that training code saves beside weights, and whose construction has no side effect."""
    rebuilders: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    dtypes = {type(np.dtype(code)) for code in "?bhilqBHILQefdFDSU"}
    paths = (pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)
    return [
        *(argparse.Namespace, types.SimpleNamespace, dict, list, int, float, bytes, np.dtype, np.ndarray),
        *(range, collections.deque, TorchVersion, InterpolationMode),
        (lambda *_: {}, "collections.defaultdict"),  # The loader fills only plain dicts.
        *(datetime.datetime, datetime.date, datetime.timedelta, datetime.timezone),
        *dtypes,
        *(
            (rebuild, f"numpy.{core}.multiarray.{rebuild.__name__}")
            for rebuild in rebuilders
            for core in ("core", "_core")
        ),
        *(
            (pathlib.PurePath, f"{module}.{path.__name__}")
            for path in paths
            for module in ("pathlib", "pathlib._local")
        ),
    ]


def read_tensors(file: BinaryIO, kind: str) -> tuple[Saved, Recorded]:
    file.seek(0)
    try:
        if kind == "safetensors":
            tensors = safetensors.torch.load(content := file.read())
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            return {"": tensors}, Recorded.of(header.get("__metadata__"))
        with torch.serialization.safe_globals(_plain_data_types()):
            loaded = torch.load(file, map_location="cpu", weights_only=True)
        return dict(_flatten(loaded, "", set())), Recorded.of(loaded)
    except MemoryError:
        raise
    except Exception as error:
        refused = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if refused:
            raise UaceError(
                "unsafe_model",
                f"The model file holds a pickled {refused[1][:120]}, and loading that could run code from the "
                f"file. {WAY_OUT}",
                "model",
            ) from error
        cause = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0][:200]
        raise invalid(f"is damaged, or holds something that cannot be read safely ({cause}). {WAY_OUT}") from error


def _flatten(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, Tensors]]:
    if isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
        if tensors := {str(key): inner for key, inner in items if isinstance(inner, torch.Tensor)}:
            yield path, tensors
        for key, inner in items:
            yield from _flatten(inner, f"{path}{key}.", seen)
