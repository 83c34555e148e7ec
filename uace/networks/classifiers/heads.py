"""Rebuilding a head that training put on a backbone, from its tensors' names and shapes."""

import re
from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from uace.contract.model import Activation
from uace.contract.report import Notice
from uace.errors import UaceError
from uace.inputs.checkpoint import EXPORT
from uace.networks.classifiers.tensor_files import Tensors

_ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "hardswish": nn.Hardswish,
    "sigmoid": nn.Sigmoid,
    "none": nn.Identity,
}


@dataclass(frozen=True)
class Head:
    name: str
    """The head's name in the checkpoint."""
    module: nn.Sequential
    tensors: Tensors
    """The saved tensors, under the module's own names."""
    inputs: int
    classes: int
    has_unknown_start: bool
    """Whether layers without weights come before the head's first saved layer, and no option says what they are."""

    @property
    def is_plain(self) -> bool:
        return len(self.module) == 1

    def notice(self, place: str) -> Notice:
        layers = ", ".join(type(layer).__name__ for layer in self.module)
        detail = f"Used {self.name or 'the file'!r} as the head, on {place}, with the layers {layers}."
        if self.is_plain:
            return Notice(code="head_renamed", detail=detail)
        return Notice(code="head_rebuilt", detail=detail)

    def assumptions(self, *, is_in_place: bool) -> list[Notice]:
        """Warn of guesses made in rebuilding the head. `is_in_place` means that its input features are known."""
        if not is_in_place:
            detail = (
                "The head is stored separately from the backbone, so it was given the backbone's pooled features "
                "unchanged. Your code may pool or normalise them differently. Send `expected` to confirm the head."
            )
        elif any(isinstance(layer, nn.BatchNorm1d | nn.LayerNorm) for layer in self.module):
            detail = (
                "A checkpoint does not record whether the head's activation functions come before or after its "
                "normalisation layers. Send `expected` to confirm the head."
            )
        elif self.has_unknown_start:
            detail = (
                "A layer without weights comes before the head's linear layer, and was assumed to be dropout. Set "
                "`model.head_activation` to `none` if it is, or else to its activation function."
            )
        else:
            return []
        return [Notice(code="head_assumed", detail=detail)]


def read_head(tensors: Tensors, activation: Activation | None) -> Head | None:
    """Rebuild a head from its tensors. Return None unless they form one chain that ends in a linear layer."""
    layers: dict[str, Tensors] = {}
    for name, tensor in tensors.items():
        layer, _, kind = name.rpartition(".")
        layers.setdefault(layer, {})[kind] = tensor
    names = sorted(layers, key=_stem_and_number)
    modules = [module for name in names if (module := _layer(layers[name])) is not None]
    if not modules or len(modules) < len(names) or not isinstance(modules[-1], nn.Linear):
        return None
    shapes = [layers[name]["weight"].shape for name in names]
    is_numbered = all(name.rpartition(".")[2].isdecimal() for name in names)
    if (
        any(one[0] != other[-1] for one, other in pairwise(shapes))
        or len({name.rpartition(".")[0] for name in names}) > 1
    ):
        return None
    # The names must give the order of the layers: a Sequential's indices, or a numbered series like fc1, fc2.
    is_counted = len({re.sub(r"\d+$", "", name) for name in names}) == 1
    if not (is_numbered or is_counted):
        return None

    chain, own = _with_activations(names, modules, layers, activation)
    if len(chain) == len(modules):
        refuse_activation(activation)
    name = names[0] if len(names) == 1 else names[0].rpartition(".")[0]
    has_unknown_start = is_numbered and _stem_and_number(names[0])[1] > 0 and activation is None
    return Head(name, chain, own, shapes[0][-1], shapes[-1][0], has_unknown_start)


def _with_activations(
    names: list[str], modules: list[nn.Module], layers: dict[str, Tensors], activation: Activation | None
) -> tuple[nn.Sequential, Tensors]:
    """Chain the modules with activation functions between them. Return the chain and its state dict."""
    linear_layers = sum(isinstance(module, nn.Linear) for module in modules)
    chain = nn.Sequential()
    own: Tensors = {}
    awaits_activation = False
    for at, (name, module) in enumerate(zip(names, modules, strict=True)):
        # A layer without weights leaves a gap in the indices. The first gap after a linear layer is its activation.
        has_gap = _stem_and_number(name)[1] > (_stem_and_number(names[at - 1])[1] + 1 if at else 0)
        is_linear = isinstance(module, nn.Linear)
        # With one linear layer, an activation that is asked for can only come before it.
        is_only_place = activation not in (None, "none") and is_linear and has_gap and linear_layers == 1
        if (awaits_activation and (has_gap or is_linear)) or is_only_place:
            if activation is None:
                raise UaceError(
                    "invalid_options",
                    f"The model's head has several layers, and weights do not record the activation function before "
                    f"{name!r}. Set `model.head_activation` to `relu`, `gelu` or whichever it is. {EXPORT}",
                    "options",
                )
            chain.append(_ACTIVATIONS[activation]())
            awaits_activation = False
        own |= {f"{len(chain)}.{kind}": tensor for kind, tensor in layers[name].items()}
        chain.append(module)
        awaits_activation |= is_linear
    return chain, own


def refuse_activation(activation: Activation | None) -> None:
    if activation not in (None, "none"):
        detail = f"`model.head_activation` is set, but the model's head has no place for one. Leave it out. {EXPORT}"
        raise UaceError("invalid_options", detail, "options")


def _stem_and_number(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*?)(\d{0,6})", name, re.DOTALL)
    assert match
    return match[1], int(match[2] or 0)


def _layer(tensors: Tensors) -> nn.Module | None:
    weight = tensors.get("weight")
    kinds = tensors.keys() - {"num_batches_tracked"}
    if weight is None or not weight.is_floating_point() or not weight.numel():
        return None
    if any(tensors[kind].shape != weight.shape[:1] for kind in kinds - {"weight"}):
        return None
    if weight.ndim == 2 and kinds <= {"weight", "bias"}:
        return nn.Linear(weight.shape[1], weight.shape[0], bias="bias" in kinds)
    if weight.ndim == 1 and kinds == {"weight", "bias", "running_mean", "running_var"}:
        return nn.BatchNorm1d(len(weight))
    return nn.LayerNorm(len(weight)) if weight.ndim == 1 and kinds == {"weight", "bias"} else None
