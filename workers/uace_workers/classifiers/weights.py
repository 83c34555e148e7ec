"""Finding one model's weights among a checkpoint's tensors."""

import collections
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

from uace.contract.report import Notice
from uace.errors import UaceError, quote_some
from uace_service.formats.checkpoint import WAY_OUT, invalid
from uace_workers.classifiers.tensor_files import Saved, Tensors

# Saved with a model but not part of its evaluation: auxiliary heads, losses, metrics and counters.
_LOSS = re.compile(r"(criterion|\w*loss\w*|\w*metrics?)\.|(n_averaged|(class|pos|loss)_weights?)$")
_TRAINING_ONLY = re.compile(rf"(aux[12]|AuxLogits)\.|{_LOSS.pattern}")
_OPTIMISER = re.compile(r"(^|\.)(optim\w*|\w*scheduler\w*|\w*scaler|callbacks|loops|hyper_parameters|args)\.")
_PARAMETER = re.compile(r"(^|\.)(weight|bias|running_mean|running_var|num_batches_tracked)$")
# What DataParallel, torch.compile, FSDP and activation checkpointing put into key names.
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


@dataclass(frozen=True)
class Weights:
    tensors: Tensors
    key: str | None
    warnings: list[Notice]
    others: Tensors
    """The layers' tensors that are no part of it, nor of a copy of it, by their full names."""
    objection: UaceError | None
    """Why it must not run alone, if other tensors beside it may be part of the model."""


def model_tensors(saved: Saved) -> Tensors:
    """Return the tensors that belong to some model's layers, by their full names."""
    # Beside a layer's weight, a temperature or a mean is part of the model too.
    return {
        unwrapped(path + name): tensor
        for path, tensors in saved.items()
        if any(map(_PARAMETER.search, tensors))
        for name, tensor in tensors.items()
        if not _OPTIMISER.search(path + name) and not _LOSS.match(name)
        if tensor.is_floating_point() or _PARAMETER.search(name)
    }


def unused_weights(names: Sequence[str]) -> list[Notice]:
    layers = list(dict.fromkeys(re.sub(_PARAMETER, "", name) or name for name in names))
    detail = f"Weights in the upload that played no part: {quote_some(layers)}."
    return [Notice(code="weights_unused", detail=detail)] if layers else []


def find_weights(saved: Saved, expected: Collection[str], weights_key: str | None) -> Weights:
    """Return the set of tensors whose names, under some prefix, best cover the `expected` ones."""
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
    objection = None
    if key and beside and wanted != key:
        objection = invalid(
            f"has the architecture's layers under {key!r}, and other tensors beside them: {quote_some(beside)}. If the "
            f"model uses those, send `activations`. If not, set `model.weights_key` to {key!r}."
        )
    taken = set(map(id, chosen.values()))
    rest = {name: tensor for name, tensor in model_tensors(saved).items() if id(tensor) not in taken}
    rest |= {name: tensors[name] for name in beside if key}
    copied = tuple(f"{other}." for other in others)
    return Weights(
        chosen, key or None, warnings, {n: t for n, t in rest.items() if not n.startswith(copied)}, objection
    )


def unwrapped(name: str, real_steps: Collection[str] = ()) -> str:
    """Return a key without the steps that wrappers put into it, except those that are the model's own `real_steps`."""
    return ".".join(step for step in name.split(".") if step not in _WRAPPERS or step in real_steps)


def _best(hits: collections.Counter[str]) -> list[str]:
    """Return the prefixes that match about as well as the best, since an averaged model may lack a few buffers."""
    return [key for key, count in hits.items() if count >= 0.8 * max(hits.values())]
