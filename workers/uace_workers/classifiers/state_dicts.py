"""Loading named tensors, strictly, into a timm or torchvision architecture."""

import re

import torch
from torch import nn

from uace.contract.options import ModelOptions, Preprocess
from uace.contract.report import ModelUsed, Notice, Preprocessing
from uace.errors import UaceError, quote_some
from uace_service.formats.checkpoint import invalid
from uace_workers.classifiers.architectures import TEMPLATE_CLASSES, Architecture
from uace_workers.classifiers.classifier import Classifier, TorchNetwork
from uace_workers.classifiers.tensor_files import Saved, Tensors
from uace_workers.classifiers.weights import find_weights


def from_tensors(
    saved: Saved,
    architecture: Architecture,
    options: ModelOptions,
    device: torch.device,
    names: list[str] | None = None,
) -> Classifier:
    template = architecture.build(TEMPLATE_CLASSES, 3, architecture.preprocessing.size)
    weights = find_weights(saved, template.state_dict().keys(), options.weights_key)
    state, warnings = weights.tensors, weights.warnings
    classes, channels = _head_and_stem(template, state, warnings)
    del template

    preprocessing = resolve_preprocessing(architecture.preprocessing, options.preprocess, channels)
    try:
        model = architecture.build(classes, channels, preprocessing.size)
    except (AssertionError, ValueError, RuntimeError, TypeError) as error:
        detail = f"{architecture.name} cannot be built for {preprocessing.size} pixels: {error}"
        raise UaceError("invalid_options", f"{detail}. Correct `model.preprocess.size`.", "options") from error
    _load_strictly(model, state, architecture.name)

    used = ModelUsed(architecture=architecture.name, weights_key=weights.key, preprocess=preprocessing)
    as_saved = {id(tensor): name for named in saved.values() for name, tensor in named.items()}
    saved_names = {name: as_saved.get(id(tensor), name) for name, tensor in state.items()}
    return Classifier(TorchNetwork(model, device), used, names, warnings, saved_names=saved_names)


def _head_and_stem(template: nn.Module, state: Tensors, warnings: list[Notice]) -> tuple[int, int]:
    """Return how many classes and input channels the checkpoint has, read off its last and first layers."""
    layers = {
        f"{name}.weight": module.weight
        for name, module in template.named_modules()
        if isinstance(module, nn.Linear | nn.Conv2d)
    }
    heads = [name for name, weight in layers.items() if weight.shape[0] == TEMPLATE_CLASSES]
    if not heads:
        raise invalid("is of an architecture with no classification head. Send `activations` instead.")
    _unnest_head(heads[-1].removesuffix(".weight"), state, warnings)
    found = layers | {name: state[name] for name in layers if name in state and state[name].ndim > 1}
    stem = next((name for name, weight in layers.items() if weight.shape[1] == 3), None)
    return found[heads[-1]].shape[0], found[stem].shape[1] if stem else 3


def _unnest_head(head: str, state: Tensors, warnings: list[Notice]) -> None:
    """Give a head that was saved inside a `Sequential` its plain name in `state`, and warn of it.

    Fine-tuning often replaces the head with Sequential(Dropout(), Linear()), which only renames it.
    """
    nested = {match[1] for name in state if (match := re.fullmatch(rf"({re.escape(head)}\.\d+)\.\w+", name))}
    if len(nested) == 1 and f"{head}.weight" not in state:
        (layer,) = nested
        for name in [name for name in state if name.startswith(f"{layer}.")]:
            state[head + name.removeprefix(layer)] = state.pop(name)
        detail = f"Took {layer!r} for the head {head!r}. That is right if only dropout comes before it there."
        warnings.append(Notice(code="head_renamed", detail=detail))


def _load_strictly(model: nn.Module, state: Tensors, architecture: str) -> None:
    expected = model.state_dict()
    # Old checkpoints lack BatchNorm's step counter, which evaluation never reads.
    state = {name: tensor for name, tensor in expected.items() if name.endswith("num_batches_tracked")} | state
    faults = {
        "It lacks": [name for name in expected if name not in state],
        "It has extra": [name for name in state if name not in expected],
        "It has other shapes in": [
            f"{name} {list(state[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in expected.items()
            if name in state and state[name].shape != tensor.shape
        ],
        "It has quantised or sparse": [
            name
            for name, tensor in state.items()
            if name in expected
            and (tensor.is_floating_point() != expected[name].is_floating_point() or tensor.is_sparse or tensor.is_meta)
            and not name.endswith("num_batches_tracked")
        ],
    }
    if problems := " ".join(f"{label} {quote_some(names)}." for label, names in faults.items() if names):
        raise invalid(
            f"does not fit {architecture}. {problems} Check `model.architecture` and `model.preprocess.size`; "
            "for a customised model, send `activations`."
        )
    model.load_state_dict(state)


def resolve_preprocessing(own: Preprocessing, overrides: Preprocess, channels: int) -> Preprocessing:
    if channels not in (1, 3):
        raise invalid(f"takes {channels} channels, and images give 1 or 3. Send `activations` instead.")
    resolved = own.model_dump() | overrides.model_dump(exclude_none=True)
    if isinstance(resolved["size"], int):
        resolved["size"] = (resolved["size"],) * 2
    for key in ("mean", "std"):
        values = resolved[key]
        if len(values) not in (1, channels) and getattr(overrides, key):
            detail = f"`model.preprocess.{key}` has {len(values)} values for {channels} channel(s). Give {channels}."
            raise UaceError("invalid_options", detail, "options")
        if len(values) != channels:
            resolved[key] = [sum(values) / len(values)] * channels
    return Preprocessing.model_validate(resolved)
