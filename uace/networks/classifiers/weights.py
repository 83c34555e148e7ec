"""Finding one model's weights among a checkpoint's tensors."""

import collections
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch

from uace.contract.report import Notice
from uace.errors import UaceError, quote_some
from uace.inputs.checkpoint import EXPORT, WAY_OUT, invalid
from uace.networks.classifiers.tensor_files import Saved, Tensors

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
    """The checkpoint's layer tensors that are in neither this set nor a copy of it, by their full names."""
    ambiguity_error: UaceError | None
    """The error to raise if the tensors beside this set may be part of the model and remain unexplained."""
    is_chosen_by_user: bool
    """Whether `model.weights_key` names exactly this set."""


def model_tensors(saved: Saved) -> Tensors:
    """Return the tensors that belong to some model's layers, by their full names."""
    # In a dict that has layer weights, other float tensors, such as a temperature or a mean, count too.
    return {
        unwrapped(path + name): tensor
        for path, tensors in saved.items()
        if any(map(_PARAMETER.search, tensors))
        for name, tensor in tensors.items()
        if not _OPTIMISER.search(path + name) and not _LOSS.match(name)
        if tensor.is_floating_point() or _PARAMETER.search(name)
    }


def _layers(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(re.sub(_PARAMETER, "", name) or name for name in names))


def unused_weights(names: Sequence[str]) -> list[Notice]:
    """Warn of weights that are known to be no part of the model."""
    detail = f"These weights in the upload were not used: {quote_some(_layers(names))}."
    return [Notice(code="weights_unused", detail=detail)] if names else []


def left_out_weights(names: Sequence[str], remedy: str) -> list[Notice]:
    """Warn of weights that were not used, but may be part of the user's model."""
    detail = f"These weights were left out: {quote_some(_layers(names))}. If your model does not use them, {remedy}."
    return [Notice(code="weights_assumed", detail=detail)] if names else []


def find_weights(saved: Saved, expected: Collection[str], weights_key: str | None, is_timm: bool) -> Weights:
    """Return the set of tensors whose names, under some prefix, best cover the `expected` ones."""
    real_steps = {step for name in expected for step in name.split(".")}
    tensors, dicts = _by_plain_name(saved, expected, real_steps)
    hits = _count_matches(tensors, expected)
    copies = [key for key, count in hits.items() if count >= max(hits.values()) / 4]
    wanted = None if weights_key is None else unwrapped(weights_key, real_steps)
    if wanted is not None:
        under = collections.Counter({key: n for key, n in hits.items() if f"{key}.".startswith(f"{wanted}.")})
        if not under:
            found = quote_some([key for key in _best(hits) if key]) or "its top level; leave the option out"
            detail = (
                f"The checkpoint has no weights under `model.weights_key` {weights_key!r}, but at {found}. {EXPORT}"
            )
            raise UaceError("invalid_model", detail, "options")
        hits = under
    key, is_convention = _choose(_best(hits) or [""], is_timm)
    others = [other for other in copies if other != key]
    warnings = _copies_warning(key, others, is_certain=wanted == key or (is_convention and len(others) == 1))

    prefix = f"{key}." if key else ""
    other_prefixes = tuple(f"{other}." for other in others)
    nested_prefixes = tuple(other for other in other_prefixes if other.startswith(prefix))
    chosen = {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix) and not name.startswith(nested_prefixes)
        if name.removeprefix(prefix) in expected or not _TRAINING_ONLY.match(name.removeprefix(prefix))
    }
    together = next((named for named in dicts if any(prefix + name in named for name in expected)), {})
    beside = _wrapper_tensors(tensors, together, copies) if key else []
    ambiguity_error = None
    if beside and wanted != key:
        ambiguity_error = invalid(
            f"has the architecture's layers under {key!r}, and other tensors beside them: {quote_some(beside)}. If the "
            f"model does not use those, set `model.weights_key` to {key!r}. {EXPORT}"
        )

    taken = set(map(id, chosen.values()))
    rest = {name: tensor for name, tensor in model_tensors(saved).items() if id(tensor) not in taken}
    rest |= {name: tensors[name] for name in beside}
    rest = {name: tensor for name, tensor in rest.items() if not name.startswith(other_prefixes)}
    rest = {name: tensor for name, tensor in rest.items() if not _TRAINING_ONLY.match(name.removeprefix(prefix))}
    return Weights(chosen, key or None, warnings, rest, ambiguity_error, is_chosen_by_user=wanted == key)


def _by_plain_name(saved: Saved, expected: Collection[str], real_steps: set[str]) -> tuple[Tensors, list[Tensors]]:
    """Return the tensors by full name, without wrappers such as `module.`: in one dict, and grouped as in the file."""
    tensors: Tensors = {}
    dicts: list[Tensors] = []
    for path, named in saved.items():
        dicts.append({})
        for name, tensor in named.items():
            if name in expected or not _TRAINING_ONLY.match(name):
                plain_name = unwrapped(path + name, real_steps)
                earlier = tensors.setdefault(plain_name, tensor)
                if earlier is not tensor and not torch.equal(earlier, tensor):
                    raise invalid(f"has two different tensors for {plain_name!r}. Save one model. {EXPORT}")
                dicts[-1][plain_name] = tensor
    if not tensors:
        raise invalid(f"holds no tensors. {WAY_OUT}")
    return tensors, dicts


def _count_matches(tensors: Tensors, expected: Collection[str]) -> collections.Counter[str]:
    """Count, for each prefix such as `state_dict.model`, how many of the `expected` names are found under it."""
    hits: collections.Counter[str] = collections.Counter()
    for name in tensors:
        steps = name.split(".")
        hits.update(".".join(steps[:cut]) for cut in range(len(steps)) if ".".join(steps[cut:]) in expected)
    return hits


def _copies_warning(key: str, others: list[str], *, is_certain: bool) -> list[Notice]:
    if not others:
        return []
    detail = f"Used the weights at {key!r}, not {quote_some(others)}."
    if is_certain:
        return [Notice(code="several_weights", detail=f"{detail} Set `model.weights_key` to choose others.")]
    remedy = (
        "Set `model.weights_key` to the weights that you deploy" if key else "Save only the weights that you deploy"
    )
    return [Notice(code="weights_assumed", detail=f"{detail} That is a guess. {remedy}.")]


def _wrapper_tensors(tensors: Tensors, together: Tensors, copies: list[str]) -> list[str]:
    """Name the tensors that may be a wrapper module's own head, scaling or normalisation.

    Without them, the job would explain a different model. `together` is the dict in which the backbone was saved.
    """
    prefixes = tuple(f"{key}." for key in copies)
    return [
        name
        for name, tensor in tensors.items()
        if not name.startswith(prefixes) and tensor.is_floating_point()
        if name in together or (name.endswith(".weight") and tensor.ndim > 1)
    ]


def _choose(keys: list[str], is_timm: bool) -> tuple[str, bool]:
    """Pick a set of weights, such as plain or EMA. Return its key, and whether the saving library would agree."""
    if any(key.partition(".")[0] == "current_model_state" for key in keys):
        # Lightning's `WeightAveraging` moves the plain weights there, and puts the averaged ones in `state_dict`.
        averaged = [key for key in keys if key.partition(".")[0] == "state_dict"]
        if len(averaged) == 1:
            return averaged[0], True
    if is_timm and "state_dict_ema" in keys:
        return "state_dict_ema", True
    if is_timm and "model_ema" in keys:
        # `timm.models.load_checkpoint` takes these too, but scripts that write this key often evaluate `model`.
        return "model_ema", False
    plain = [key for key in keys if not re.search(r"(?<![a-z])(ema|swa)|averag", key, re.IGNORECASE)] or keys
    if len(plain) > 1:
        raise invalid(f"holds several models: {quote_some(keys)}. Choose one with `model.weights_key`. {EXPORT}")
    return plain[0], False


def unwrapped(name: str, real_steps: Collection[str] = ()) -> str:
    """Strip wrapper segments such as `module` from a key, except those in `real_steps`, which the model itself has."""
    return ".".join(step for step in name.split(".") if step not in _WRAPPERS or step in real_steps)


def _best(hits: collections.Counter[str]) -> list[str]:
    """Return the prefixes that match about as well as the best, since an averaged model may lack a few buffers."""
    return [key for key, count in hits.items() if count >= 0.8 * max(hits.values())]
