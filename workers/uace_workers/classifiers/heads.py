"""Rebuilding a head that training put on a backbone, from its tensors' names and shapes."""

import re
from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from uace.contract.options import Activation
from uace.contract.report import Notice
from uace.errors import UaceError
from uace_workers.classifiers.tensor_files import Tensors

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
    """What the checkpoint calls it."""
    module: nn.Sequential
    tensors: Tensors
    """The saved tensors, under the module's own names."""
    inputs: int
    classes: int

    @property
    def is_plain(self) -> bool:
        return len(self.module) == 1

    def notice(self, place: str) -> Notice:
        layers = ", ".join(type(layer).__name__ for layer in self.module)
        detail = (
            f"Took {self.name or 'the file'!r} for the head, on {place}, with the layers {layers}. "
            "That is right if only dropout lies between them. Send `expected` to be sure."
        )
        return Notice(code="head_renamed" if self.is_plain else "head_rebuilt", detail=detail)


def read_head(tensors: Tensors, activation: Activation | None) -> Head | None:
    """Return the head that these tensors make, or None unless they are one chain that ends in a linear layer."""
    layers: dict[str, Tensors] = {}
    for name, tensor in tensors.items():
        layer, _, kind = name.rpartition(".")
        layers.setdefault(layer, {})[kind] = tensor
    names = sorted(layers, key=_place)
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
    # Only a Sequential's numbers show where a normalisation goes, and fc1, fc2 the order of linear layers.
    is_counted = len({re.sub(r"\d+$", "", name) for name in names}) == 1
    if not (is_numbered or is_counted):
        return None

    linear_layers = sum(isinstance(module, nn.Linear) for module in modules)
    chain, own, awaits_activation = nn.Sequential(), Tensors(), False
    for at, (name, module) in enumerate(zip(names, modules, strict=True)):
        # A layer without weights leaves a gap in the numbers. The first after a linear layer is its activation.
        has_gap = _place(name)[1] > (_place(names[at - 1])[1] + 1 if at else 0)
        is_linear = isinstance(module, nn.Linear)
        # With one linear layer, an activation that is asked for can only come before it.
        is_only_place = activation not in (None, "none") and is_linear and has_gap and linear_layers == 1
        if (awaits_activation and (has_gap or is_linear)) or is_only_place:
            if activation is None:
                raise UaceError(
                    "invalid_options",
                    f"The model's head has several layers, and weights do not record the activation function before "
                    f"{name!r}. Set `model.head_activation` to `relu`, `gelu` or whichever it is.",
                    "options",
                )
            chain.append(_ACTIVATIONS[activation]())
            awaits_activation = False
        own |= {f"{len(chain)}.{kind}": tensor for kind, tensor in layers[name].items()}
        chain.append(module)
        awaits_activation |= is_linear
    if len(chain) == len(modules):
        refuse_activation(activation)
    name = names[0] if len(names) == 1 else names[0].rpartition(".")[0]
    return Head(name, chain, own, shapes[0][-1], shapes[-1][0])


def refuse_activation(activation: Activation | None) -> None:
    if activation not in (None, "none"):
        detail = "`model.head_activation` is set, but the model's head has no place for one. Leave it out."
        raise UaceError("invalid_options", detail, "options")


def _place(name: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*?)(\d{0,6})", name, re.DOTALL)
    assert match
    return match[1], int(match[2] or 0)


def _layer(tensors: Tensors) -> nn.Module | None:
    weight, kinds = tensors.get("weight"), tensors.keys() - {"num_batches_tracked"}
    if weight is None or not weight.is_floating_point() or not weight.numel():
        return None
    if any(tensors[kind].shape != weight.shape[:1] for kind in kinds - {"weight"}):
        return None
    if weight.ndim == 2 and kinds <= {"weight", "bias"}:
        return nn.Linear(weight.shape[1], weight.shape[0], bias="bias" in kinds)
    if weight.ndim == 1 and kinds == {"weight", "bias", "running_mean", "running_var"}:
        return nn.BatchNorm1d(len(weight))
    return nn.LayerNorm(len(weight)) if weight.ndim == 1 and kinds == {"weight", "bias"} else None
