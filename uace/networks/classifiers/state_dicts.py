"""Loading named tensors, strictly, into a timm or torchvision architecture."""

from dataclasses import replace

import torch
from torch import nn

from uace.contract.model import ModelOptions
from uace.contract.report import Notice
from uace.errors import UaceError, quote_some
from uace.inputs.checkpoint import EXPORT, invalid
from uace.networks.classifiers.architectures import TEMPLATE_CLASSES, TIMM_KEYS, Architecture, Timm, named_architecture
from uace.networks.classifiers.classifier import Classifier, TorchNetwork
from uace.networks.classifiers.heads import Head, read_head, refuse_activation
from uace.networks.classifiers.preprocessing import ALL_KEYS, PreprocessingEvidence, choose_preprocessing
from uace.networks.classifiers.recorded import SIZE_KEYS, Recorded
from uace.networks.classifiers.tensor_files import Saved, Tensors
from uace.networks.classifiers.weights import find_weights, left_out_weights, unused_weights


def from_state_dict(saved: Saved, recorded: Recorded, options: ModelOptions, device: torch.device) -> Classifier:
    """Load the weights into `options.architecture`, using the file's recorded settings or, if that fails, without."""

    def load(settings: Recorded) -> Classifier:
        architecture = named_architecture(options.architecture, settings.values, options.transform_input)
        return from_tensors(saved, settings, architecture, options, device)

    try:
        return load(recorded)
    except UaceError:
        if not (doubtful := [key for key in (*SIZE_KEYS, *TIMM_KEYS, "model_kwargs") if key in recorded.values]):
            raise
    classifier = load(recorded.without(*doubtful))
    detail = (
        f"The model file records {quote_some(doubtful)}, and does not load with those, so it was loaded without. "
        "Send `expected` to confirm that this is your model, or save the weights without these settings."
    )
    return replace(classifier, warnings=[*classifier.warnings, Notice(code="architecture_assumed", detail=detail)])


def from_tensors(
    saved: Saved, recorded: Recorded, architecture: Architecture, options: ModelOptions, device: torch.device
) -> Classifier:
    own = architecture.preprocessing
    template = architecture.outline(TEMPLATE_CLASSES, 3, own.size)
    weights = find_weights(saved, template.state_dict().keys(), options.weights_key, isinstance(architecture, Timm))
    state, warnings, others = weights.tensors, weights.warnings, weights.others
    if any(".lora_" in name for name in state):
        raise invalid(f"holds an adapter that is not merged. Save `model.merge_and_unload().state_dict()`. {EXPORT}")
    last, classes, channels = _head_and_stem(template, state)
    place, head = _other_head(template, last, state, others, options) or ("", None)
    if head:
        is_in_place = any(name.startswith(f"{place}.") for name in state)
        used_up = set(map(id, head.tensors.values()))
        state, others = ({n: t for n, t in named.items() if id(t) not in used_up} for named in (state, others))
        state |= {f"{place}.{name}": tensor for name, tensor in head.tensors.items()}
        warnings.append(head.notice(f"the features of {architecture.name}"))
        warnings += head.assumptions(is_in_place=is_in_place)
    if weights.ambiguity_error and (others or not head):
        raise weights.ambiguity_error
    if not head:
        refuse_activation(options.head_activation)

    has_published_head = not head and classes == architecture.published_classes
    recorded_values, unreadable = recorded.preprocess()
    evidence = PreprocessingEvidence(
        defaults=own,
        has_architecture=True,
        confirmed=ALL_KEYS if architecture.is_preprocessing_recorded else (),
        recorded=recorded_values,
        unreadable=unreadable,
        has_published_head=has_published_head,
    )
    choice = choose_preprocessing(evidence, options, channels)
    size = choice.values.size
    classes = head.classes if head else classes
    try:
        outline = architecture.outline(classes, channels, size)
    except (AssertionError, ValueError, RuntimeError, TypeError) as error:
        detail = f"{architecture.name} cannot be built for {size} pixels: {error}. Correct `model.preprocess.size`."
        raise UaceError("invalid_options", f"{detail} {EXPORT}", "options") from error
    if head:
        outline.set_submodule(place, head.module)
    # Old checkpoints lack BatchNorm's step counter, which evaluation never reads.
    counters = {name: torch.tensor(0) for name in outline.state_dict() if name.endswith("num_batches_tracked")}
    _check_fit(outline.state_dict(), counters | state, architecture.name)
    model = architecture.build(classes, channels, size)
    if head:
        model.set_submodule(place, head.module)
    model.load_state_dict(counters | state)

    as_saved = {id(tensor): name for named in saved.values() for name, tensor in named.items()}
    saved_names = {name: as_saved.get(id(tensor), name) for name, tensor in state.items()}
    names, about_names = recorded.class_names(classes, options)
    warnings += [*choice.warnings, *architecture.assumptions(channels), *about_names]
    if weights.is_chosen_by_user:
        warnings += unused_weights(list(others))
    else:
        remedy = f"set `model.weights_key` to {weights.key!r}" if weights.key else "save the model without them"
        warnings += left_out_weights(list(others), remedy)
    return Classifier(
        TorchNetwork(model, device),
        choice.model_used(architecture.name, weights.key),
        names,
        warnings,
        saved_names=saved_names,
        architecture_preprocessing=own,
        has_published_head=has_published_head,
    )


def _head_and_stem(template: nn.Module, state: Tensors) -> tuple[str, int, int]:
    """Return the last layer's name, and how many classes and input channels the checkpoint has."""
    layers = {
        f"{name}.weight": module.weight
        for name, module in template.named_modules()
        if isinstance(module, nn.Linear | nn.Conv2d)
    }
    heads = [name for name, weight in layers.items() if weight.shape[0] == TEMPLATE_CLASSES]
    if not heads:
        raise invalid(f"is of an architecture with no classification head. {EXPORT}")
    found = layers | {name: state[name] for name in layers if name in state and state[name].ndim > 1}
    stem = next((name for name, weight in layers.items() if weight.shape[1] == 3), None)
    return heads[-1].removesuffix(".weight"), found[heads[-1]].shape[0], found[stem].shape[1] if stem else 3


def _other_head(
    template: nn.Module, last: str, state: Tensors, others: Tensors, options: ModelOptions
) -> tuple[str, Head] | None:
    """Find a custom head: one that replaces the architecture's own, or is saved beside a backbone that has none.

    Return the name of the module that it replaces, and the head.
    """
    expected, parent = template.state_dict(), last.rpartition(".")[0]
    places = [last]
    # torchvision's `classifier` is a Sequential, which fine-tuning often replaces whole.
    whole = template.get_submodule(parent) if parent else None
    if type(whole) is nn.Sequential and all(isinstance(layer, nn.Linear) or not layer.state_dict() for layer in whole):
        places.append(parent)
    for place in places:
        own, saved = ({n: t for n, t in named.items() if n.startswith(f"{place}.")} for named in (expected, state))
        is_stock = own.keys() == saved.keys() and all(own[name].shape[1:] == saved[name].shape[1:] for name in own)
        # A custom head with the stock shapes but another activation shows only through `head_activation`.
        if is_stock and not (options.head_activation and place == parent):
            continue
        found = saved or others | {name: tensor for name, tensor in state.items() if name not in expected}
        is_part = place != places[-1] and not saved and any(name.startswith(f"{parent}.") for name in state)
        first = next(iter(own.values()))
        head = None if is_part or first.ndim != 2 else read_head(found, options.head_activation)
        if head and head.inputs == first.shape[1]:
            return place, head
    return None


def _check_fit(expected: Tensors, state: Tensors, architecture: str) -> None:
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
            f"does not fit {architecture}. {problems} Check `model.architecture` and `model.preprocess.size`. {EXPORT}"
        )
