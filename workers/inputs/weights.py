"""Finding a model's weights in whatever training saved, without running anything from the file."""

import argparse
import collections
import datetime
import pathlib
import pickle
import re
import types
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
import torch
from torch.torch_version import TorchVersion
from torchvision.transforms import InterpolationMode

from service.formats.checkpoint import WAY_OUT, invalid
from uace.contract.report import Notice
from uace.errors import UaceError, quote_some

Tensors = dict[str, torch.Tensor]
Saved = dict[str, Tensors]
"""A file's dicts of tensors, each under the dotted path of the containers around it."""
# Saved with a model but not part of its evaluation: auxiliary heads, losses, metrics and counters.
_TRAINING_ONLY = re.compile(
    r"(aux[12]|AuxLogits|criterion|\w*loss\w*|\w*metrics?)\.|(n_averaged|(class|pos|loss)_weights?)$"
)
# What DataParallel, torch.compile, FSDP and activation checkpointing put into key names.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


@dataclass(frozen=True)
class Weights:
    tensors: Tensors
    key: str | None
    warnings: list[Notice]


def _plain_data_types() -> list[Any]:
    """Types that training code saves beside weights, and whose construction has no side effect."""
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


def read_tensors(file: BinaryIO, kind: str) -> Saved:
    file.seek(0)
    try:
        if kind == "safetensors":
            return {"": safetensors.torch.load(file.read())}
        with torch.serialization.safe_globals(_plain_data_types()):
            return dict(_flatten(torch.load(file, map_location="cpu", weights_only=True), "", set()))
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


def find_weights(saved: Saved, expected: Collection[str], weights_key: str | None) -> Weights:
    """The set of tensors whose names, under some prefix, best cover the `expected` ones."""
    real_steps = {step for name in expected for step in name.split(".")}
    dicts: list[Tensors] = []
    tensors: Tensors = {}
    for path, named in saved.items():
        dicts.append({})
        for name, tensor in named.items():
            if name in expected or not _TRAINING_ONLY.match(name):
                plain_name = unwrapped(path + name, real_steps)
                if (rival := tensors.setdefault(plain_name, tensor)) is not tensor and not torch.equal(rival, tensor):
                    raise invalid(f"has two different tensors for {plain_name!r}. Save one model's state dict.")
                dicts[-1][plain_name] = tensor
    if not tensors:
        raise invalid(f"holds no tensors. {WAY_OUT}")
    hits: collections.Counter[str] = collections.Counter()
    for name in tensors:
        steps = name.split(".")
        hits.update(".".join(steps[:cut]) for cut in range(len(steps)) if ".".join(steps[cut:]) in expected)

    copies = tuple(f"{key}." for key, count in hits.items() if count >= max(hits.values()) / 4)
    wanted = None if weights_key is None else unwrapped(weights_key, real_steps)
    if wanted is not None:
        under = collections.Counter({key: n for key, n in hits.items() if f"{key}.".startswith(f"{wanted}.")})
        if not under:
            found = quote_some([key for key in _best(hits) if key]) or "its top level; leave the option out"
            detail = f"The checkpoint has no weights under `model.weights_key` {weights_key!r}, but at {found}."
            raise UaceError("invalid_model", detail, "options")
        hits = under
    keys = _best(hits) or [""]
    plain = [key for key in keys if not re.search(r"(?<![a-z])(ema|swa)|averag", key, re.IGNORECASE)] or keys
    if len(plain) > 1:
        raise invalid(f"holds several models: {quote_some(keys)}. Choose one with `model.weights_key`.")

    key, warnings = plain[0], []
    if others := [other[:-1] for other in copies if other != f"{key}."]:
        detail = f"Used the weights at {key!r}, not {quote_some(others)}. `model.weights_key` chooses."
        warnings.append(Notice(code="several_weights", detail=detail))
    prefix = f"{key}." if key else ""
    elsewhere = tuple(f"{other}." for other in others if other.startswith(prefix))
    chosen = {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix) and not name.startswith(elsewhere)
        if name.removeprefix(prefix) in expected or not _TRAINING_ONLY.match(name.removeprefix(prefix))
    }
    # Dropping a wrapper's own head, scaling or normalisation would explain another model.
    together = next((named for named in dicts if any(prefix + name in named for name in expected)), {})
    beside = [
        name
        for name, tensor in tensors.items()
        if not name.startswith(copies) and tensor.is_floating_point()
        if name in together or (name.endswith(".weight") and tensor.ndim > 1)
    ]
    if key and beside and wanted != key:
        raise invalid(
            f"has the architecture's layers under {key!r}, and other tensors beside them: {quote_some(beside)}. If the "
            f"model uses those, send `activations`. If not, set `model.weights_key` to {key!r}."
        )
    return Weights(chosen, key or None, warnings)


def unwrapped(name: str, real_steps: Collection[str] = ()) -> str:
    """Without what wrappers put into a key, unless the architecture itself has a module of that name."""
    return ".".join(step for step in name.split(".") if step not in _WRAPPERS or step in real_steps)


def _best(hits: collections.Counter[str]) -> list[str]:
    """The prefixes that match about as well as the best: an average may lack a few buffers."""
    return [key for key, count in hits.items() if count >= 0.8 * max(hits.values())]
