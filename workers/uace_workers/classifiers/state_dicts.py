"""Loading named tensors, strictly, into a timm or torchvision architecture."""

from dataclasses import replace

import torch
from torch import nn

from uace.contract.options import ModelOptions
from uace.contract.report import ModelUsed, Notice
from uace.errors import UaceError, quote_some
from uace_service.formats.checkpoint import invalid
from uace_workers.classifiers.architectures import TEMPLATE_CLASSES, TIMM_KEYS, Architecture, named_architecture
from uace_workers.classifiers.classifier import Classifier, TorchNetwork
from uace_workers.classifiers.heads import Head, read_head, refuse_activation
from uace_workers.classifiers.recorded import SIZE_KEYS, Recorded
from uace_workers.classifiers.tensor_files import Saved, Tensors
from uace_workers.classifiers.weights import find_weights, unused_weights


def from_state_dict(saved: Saved, recorded: Recorded, options: ModelOptions, device: torch.device) -> Classifier:
    """Load the options' architecture as the file records it or, if the weights contradict that, as it is."""
    try:
        return from_tensors(saved, recorded, named_architecture(options.architecture, recorded.values), options, device)
    except UaceError:
        if not (doubtful := [key for key in (*SIZE_KEYS, *TIMM_KEYS, "model_kwargs") if key in recorded.values]):
            raise
    recorded = recorded.without(*doubtful)
    classifier = from_tensors(
        saved, recorded, named_architecture(options.architecture, recorded.values), options, device
    )
    detail = f"The model file records {quote_some(doubtful)}, with which it does not load. It was loaded without."
    return replace(classifier, warnings=[*classifier.warnings, Notice(code="settings_unused", detail=detail)])


def from_tensors(
    saved: Saved, recorded: Recorded, architecture: Architecture, options: ModelOptions, device: torch.device
) -> Classifier:
    own = architecture.preprocessing
    template = architecture.build(TEMPLATE_CLASSES, 3, own.size)
    weights = find_weights(saved, template.state_dict().keys(), options.weights_key)
    state, warnings, others = weights.tensors, weights.warnings, weights.others
    if any(".lora_" in name for name in state):
        raise invalid("holds an adapter that is not merged. Save `model.merge_and_unload().state_dict()`.")
    last, classes, channels = _head_and_stem(template, state)
    place, head = _other_head(template, last, state, others, options) or ("", None)
    if head:
        used_up = set(map(id, head.tensors.values()))
        state, others = ({n: t for n, t in named.items() if id(t) not in used_up} for named in (state, others))
        state |= {f"{place}.{name}": tensor for name, tensor in head.tensors.items()}
        warnings.append(head.notice(f"the features of {architecture.name}"))
    if weights.objection and (others or not head):
        raise weights.objection
    if not head:
        refuse_activation(options.head_activation)
    del template

    preprocessing, notices = recorded.apply(own, options, channels)
    try:
        model = architecture.build(head.classes if head else classes, channels, preprocessing.size)
    except (AssertionError, ValueError, RuntimeError, TypeError) as error:
        detail = f"{architecture.name} cannot be built for {preprocessing.size} pixels: {error}"
        raise UaceError("invalid_options", f"{detail}. Correct `model.preprocess.size`.", "options") from error
    if head:
        model.set_submodule(place, head.module)
    _load_strictly(model, state, architecture.name)

    used = ModelUsed(architecture=architecture.name, weights_key=weights.key, preprocess=preprocessing)
    as_saved = {id(tensor): name for named in saved.values() for name, tensor in named.items()}
    saved_names = {name: as_saved.get(id(tensor), name) for name, tensor in state.items()}
    names, doubts = recorded.class_names(head.classes if head else classes, options)
    warnings += [*notices, *doubts, *unused_weights(list(others))]
    return Classifier(TorchNetwork(model, device), used, names, warnings, saved_names=saved_names)


def _head_and_stem(template: nn.Module, state: Tensors) -> tuple[str, int, int]:
    """Return the last layer's name, and how many classes and input channels the checkpoint has."""
    layers = {
        f"{name}.weight": module.weight
        for name, module in template.named_modules()
        if isinstance(module, nn.Linear | nn.Conv2d)
    }
    heads = [name for name, weight in layers.items() if weight.shape[0] == TEMPLATE_CLASSES]
    if not heads:
        raise invalid("is of an architecture with no classification head. Send `activations` instead.")
    found = layers | {name: state[name] for name in layers if name in state and state[name].ndim > 1}
    stem = next((name for name, weight in layers.items() if weight.shape[1] == 3), None)
    return heads[-1].removesuffix(".weight"), found[heads[-1]].shape[0], found[stem].shape[1] if stem else 3


def _other_head(
    template: nn.Module, last: str, state: Tensors, others: Tensors, options: ModelOptions
) -> tuple[str, Head] | None:
    """Find a head that took the place of the architecture's own, or lies beside a backbone that has none.

    Return it with the name of the module that it replaces.
    """
    expected, parent = template.state_dict(), last.rpartition(".")[0]
    places = [last]
    # torchvision's `classifier` is a Sequential, which fine-tuning often replaces whole.
    if parent and type(whole := template.get_submodule(parent)) is nn.Sequential:
        places += [parent] * all(isinstance(layer, nn.Linear) or not layer.state_dict() for layer in whole)
    for place in places:
        own, saved = ({n: t for n, t in named.items() if n.startswith(f"{place}.")} for named in (expected, state))
        is_stock = own.keys() == saved.keys() and all(own[name].shape[1:] == saved[name].shape[1:] for name in own)
        # Only the option can tell the stock layers from like ones with another activation between them.
        if is_stock and not (options.head_activation and place == parent):
            continue
        found = saved or others | {name: tensor for name, tensor in state.items() if name not in expected}
        is_part = place != places[-1] and not saved and any(name.startswith(f"{parent}.") for name in state)
        first = next(iter(own.values()))
        head = None if is_part or first.ndim != 2 else read_head(found, options.head_activation)
        if head and head.inputs == first.shape[1]:
            return place, head
    return None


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
