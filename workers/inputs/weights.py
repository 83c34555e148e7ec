"""Finding a model's weights in whatever training saved, without running anything from the file."""

import argparse
import collections
import datetime
import pathlib
import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import safetensors.torch
import torch

from service.formats.checkpoint import WAY_OUT, invalid
from uace.contract.report import Notice
from uace.errors import UaceError, quote_some

Tensors = dict[str, torch.Tensor]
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
        *(argparse.Namespace, collections.defaultdict, dict, list, int, float, np.dtype, np.ndarray),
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


def read_tensors(file: BinaryIO, kind: str) -> Tensors:
    """Every tensor in the file, under the dotted path of the dicts around it."""
    file.seek(0)
    try:
        if kind == "safetensors":
            return safetensors.torch.load(file.read())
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
        raise invalid(f"is damaged, incomplete or not from `torch.save`. {WAY_OUT}") from error


def _flatten(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping) and id(value) not in seen:
        seen.add(id(value))
        for key, inner in value.items():
            yield from _flatten(inner, f"{path}.{key}" if path else str(key), seen)


def find_weights(tensors: Tensors, expected: Collection[str], weights_key: str | None) -> Weights:
    """The set of tensors whose names, under some prefix, best cover the `expected` ones."""
    if not tensors:
        raise invalid(f"holds no tensors. {WAY_OUT}")
    if not _WRAPPERS & {step for name in expected for step in name.split(".")}:
        tensors = {_unwrapped(name): tensor for name, tensor in tensors.items()}
    hits: collections.Counter[str] = collections.Counter()
    for name in tensors:
        steps = name.split(".")
        hits.update(".".join(steps[:cut]) for cut in range(len(steps)) if ".".join(steps[cut:]) in expected)

    if weights_key is not None:
        wanted = _unwrapped(weights_key)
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
    if others := [other for other in keys if other != key]:
        detail = f"Used the weights at {key!r}, not {quote_some(others)}. `model.weights_key` chooses."
        warnings.append(Notice(code="several_weights", detail=detail))
    prefix = f"{key}." if key else ""
    elsewhere = tuple(f"{other}." for other in others if other.startswith(prefix))
    chosen = {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix) and not name.startswith(elsewhere)
    }
    # Dropping a wrapper's own layers, such as a head beside a backbone, would explain another model.
    container = key[: key.rfind(".") + 1]
    whole_models = tuple(f"{other}." for other in keys)
    beside = [
        name
        for name, tensor in tensors.items()
        if name.startswith(container) and not name.startswith(whole_models)
        if name.endswith(".weight") and tensor.ndim > 1
    ]
    if key and beside and weights_key is None:
        raise invalid(
            f"has the architecture's layers under {key!r}, and others beside them: {quote_some(beside)}. If the "
            f"model uses those, send `activations`. If not, set `model.weights_key` to {key!r}."
        )
    return Weights(chosen, key or None, warnings)


def _unwrapped(name: str) -> str:
    return ".".join(step for step in name.split(".") if step not in _WRAPPERS)


def _best(hits: collections.Counter[str]) -> list[str]:
    """The prefixes that match about as well as the best: an average may lack a few buffers."""
    return [key for key, count in hits.items() if count >= 0.8 * max(hits.values())]
