"""The model under explanation: pictures in, features and logits out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from uace.contract.model import ModelUsed, Preprocessing
from uace.contract.report import ExpectedCheck, Notice
from uace.errors import UaceError
from uace.inputs.checkpoint import EXPORT, invalid
from uace.networks.classifiers.head_keys import HeadKeys
from uace.networks.classifiers.resizing import in_the_models_colours, resize_and_crop
from uace.networks.device_errors import machines_fault
from uace.networks.devices import to_device
from uace.networks.images.decoding import as_stored
from uace.networks.images.two_steps import SplitTransform, split


class Network(Protocol):
    device: torch.device
    head_weight: Tensor
    """The gradient of the logits with respect to the features, (L, D). It is known after the first call."""

    def __call__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Return a batch's features, (images, D), and logits, (images, L), on the CPU."""
        ...


@dataclass(frozen=True)
class Classifier:
    network: Network
    used: ModelUsed
    class_names: list[str] | None
    warnings: list[Notice]
    own_transform: Callable[[Image.Image], Tensor] | None = None
    """The library's or user's own transform, if it is not exactly what `used.preprocess` would build."""
    saved_names: Mapping[str, str] = field(default_factory=dict)
    """What the checkpoint calls each of the model's tensors, where that differs."""
    architecture_preprocessing: Preprocessing | None = None
    """The architecture's default preprocessing, for error messages. None if the architecture has no name."""
    has_published_head: bool = False
    """Whether the architecture names published weights, and the head has their shape."""
    recorded_head_keys: HeadKeys = field(default_factory=HeadKeys)
    """The names of the last layer's tensors, for a network that does not show its layers."""
    expected: ExpectedCheck | None = None
    """How closely it reproduced the outputs that `uace.export` recorded in the file."""

    def with_preprocessing(self, preprocessing: Preprocessing) -> "Classifier":
        if preprocessing == self.used.preprocess:
            return self
        return replace(self, used=self.used.model_copy(update={"preprocess": preprocessing}), own_transform=None)

    def head_keys(self) -> HeadKeys:
        """Return the checkpoint's names for the last layer's tensors. Call this after the network has run."""
        network = self.network
        if not isinstance(network, TorchNetwork) or len(network.heads) != 1:
            return self.recorded_head_keys
        (head,) = network.heads
        layer = next(name for name, module in network.model.named_modules() if module is head)
        weight, bias = (f"{layer}.{kind}".removeprefix(".") for kind in ("weight", "bias"))
        return HeadKeys(
            weight=self.saved_names.get(weight, weight),
            bias=None if head.bias is None else self.saved_names.get(bias, bias),
            shape=list(head.weight.shape),
        )

    @cached_property
    def _steps(self) -> SplitTransform:
        if self.own_transform:
            return SplitTransform(self.own_transform)
        recipe = self.used.preprocess
        assert recipe
        order = slice(None, None, -1 if recipe.channel_order == "bgr" else 1)
        mean, std = ([value / recipe.pixel_range for value in values[order]] for values in (recipe.mean, recipe.std))
        geometry = partial(resize_and_crop, recipe=recipe)
        steps = split(transforms.Compose([geometry, transforms.ToTensor(), transforms.Normalize(mean, std)]))
        return SplitTransform(steps.first, lambda batch: steps.second(batch).flip(1)) if order.step < 0 else steps

    def begin(self, image: Image.Image) -> Tensor:
        """Run the part of the preprocessing that must be done one image at a time."""
        if recipe := self.used.preprocess:
            if not recipe.exif_rotation:
                image = as_stored(image)
            image = in_the_models_colours(image, recipe)
        return self._steps.first(image)

    def finish(self, batch: Tensor) -> Tensor:
        """Turn a stack of what `begin` returns into the network's input, on its device."""
        return self._steps.second(to_device(batch, self.network.device))

    def prepare(self, image: Image.Image) -> Tensor:
        """Return the network's input for one picture, on the CPU."""
        return self._steps.second(self.begin(image)[None])[0]

    def try_out(self) -> None:
        """Run one grey image through the model, so that a model that cannot run fails before any work is spent."""
        try:
            self.network(self.prepare(Image.new("RGB", (64, 64), "grey"))[None])
        except Exception as error:
            if isinstance(error, UaceError) or machines_fault(error):
                raise
            size = self.used.preprocess and self.used.preprocess.size
            raise invalid(f"does not run on {size} pixels: {error}. Check `model.preprocess.size`. {EXPORT}") from error


def check_head(features: Tensor, logits: Tensor, weight: Tensor, bias: Tensor, tolerance: float = 1e-3) -> bool:
    """Return whether the linear head gives the logits from the features, within the tolerance.

    Non-finite values pass here. They are reported later, with the image's name.
    """
    return bool(((features @ weight.T + bias - logits).abs() > tolerance * (1 + logits.abs().max())).sum() == 0)


class TorchNetwork:
    """A torch model whose features are read by a pre-hook on its head, and checked against every batch's logits."""

    head_weight: Tensor

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model = model.eval().requires_grad_(False).to(device)
        self.device = device
        self.heads: list[nn.Linear | nn.Conv2d] = []
        # In float32, channels-last is faster on a CPU and slower on a GPU.
        self._lay_out(torch.channels_last if device.type == "cpu" else torch.contiguous_format)

    def _lay_out(self, layout: torch.memory_format) -> None:
        self._layout = layout
        for module in self.model.modules():
            if isinstance(module, nn.Conv2d):
                module.weight.data = module.weight.data.to(memory_format=layout)

    def forward(self, batch: Tensor) -> Tensor:
        try:
            output = self.model(to_device(batch, self.device).contiguous(memory_format=self._layout))
        except RuntimeError as error:
            # A model that calls `view` may not take channels-last.
            if self._layout != torch.channels_last or "view size is not compatible" not in str(error):
                raise
            self._lay_out(torch.contiguous_format)
            return self.forward(batch)
        logits = getattr(output, "logits", output)
        if not isinstance(logits, Tensor):
            raise UaceError("invalid_model", f"The model returns a {type(logits).__name__}, not its logits.", "model")
        logits = logits.reshape(len(batch), -1) if logits.ndim < 2 else logits  # One logit is often squeezed.
        if len(logits) != len(batch):
            detail = f"The model gives {len(logits)} rows for {len(batch)} images. Check the shape of its input."
            raise UaceError("invalid_model", detail, "model")
        return logits

    @torch.no_grad()
    def __call__(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[tuple[nn.Linear | nn.Conv2d, Tensor]] = []

        def record(layer: nn.Linear | nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
            seen[:] = [*seen[-1:], (layer, inputs[0])]

        layers = self.heads or [m for m in self.model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        hooks = [layer.register_forward_pre_hook(record) for layer in layers]
        try:
            logits = self.forward(batch)
        finally:
            for hook in hooks:
                hook.remove()

        # Try the last layer as the head, then the last two, which a distilled model averages.
        for heads in (seen[-1:], seen):
            if not heads or any(layer.weight.shape[0] != logits.shape[1] for layer, _ in heads):
                continue
            features = torch.cat([_pooled(layer, value) for layer, value in heads], dim=1)
            weight = torch.cat([layer.weight.flatten(1) for layer, _ in heads], dim=1) / len(heads)
            bias = sum((layer.bias for layer, _ in heads if layer.bias is not None), logits.new_zeros(1)) / len(heads)
            if weight.shape[1] == features.shape[1] and check_head(features, logits, weight, bias):
                self.heads = [layer for layer, _ in heads]
                self.head_weight = weight.cpu()
                return features.cpu(), logits.cpu()
        detail = (
            "The model does not end in a linear layer, so it has no features to read. "
            "Take off any softmax or sigmoid, as `uace.export` does, or send `activations`."
        )
        raise UaceError("invalid_model", detail, "model")


def _pooled(layer: nn.Module, value: Tensor) -> Tensor:
    """Average a head's input over its spatial positions or tokens, to (images, features).

    A head applied at each position and then averaged is the head applied to the average.
    """
    by_position = (
        value.flatten(2).mT if isinstance(layer, nn.Conv2d) else value.reshape(len(value), -1, value.shape[-1])
    )
    return by_position.mean(dim=1)
