"""A user's own `torch.nn.Module`, in the user's own process."""

import copy
import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from uace.contract.model import ModelOptions, ModelUsed
from uace.errors import UaceError
from uace.limits import Limits
from uace.names import ordered_class_names
from uace.networks.classifiers.classifier import Classifier, TorchNetwork
from uace.networks.device_errors import machines_fault

Transform = Callable[[Image.Image], Any]
# With this many trials, a random flip with probability 0.5 goes undetected once in a million.
_TRIALS = 20


def _invalid(detail: str) -> UaceError:
    return UaceError("invalid_model", detail, "model")


def _noise(width: int, height: int) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


class Preparation:
    """Wraps the user's transform: converts each image to one mode first, and validates each result."""

    def __init__(self, transform: Transform, mode: str) -> None:
        self._transform, self._mode = transform, mode
        self._shape: torch.Size | None = None

    def __call__(self, image: Image.Image) -> Tensor:
        try:
            prepared = self._transform(image.convert(self._mode))  # A copy, since the encoder gets the same picture.
        except Exception as error:
            raise _invalid(f"The `transform` fails on a PIL image in {self._mode}: {error!r}") from error
        if not isinstance(prepared, Tensor):
            raise _invalid(f"The `transform` returns a {type(prepared).__name__}. It must return one image's tensor.")
        self._shape = self._shape or prepared.shape
        if prepared.shape != self._shape:
            shapes = f"{tuple(self._shape)} and {tuple(prepared.shape)}"
            raise _invalid(f"The `transform` returns tensors of shapes {shapes}. Make it resize or crop to one size.")
        return prepared.detach().cpu().float() if prepared.is_floating_point() else prepared.cpu()

    def is_random(self, sample: Image.Image) -> bool:
        """Return whether the transform is random, trying `sample` and a wider image in which a random crop can move."""
        varies = False
        for image in (sample, _noise(2 * sample.height, sample.height)):
            with suppress(UaceError):  # The transform may reject images of another shape.
                first = self(image)
                varies |= any(not torch.equal(first, self(image)) for _ in range(_TRIALS))
        return varies


def required_transform(transform: Transform | None) -> Transform:
    if transform is None:
        raise _invalid(
            "Pass `transform`: the function that makes the model's input from a PIL image, as in evaluation. For "
            "timm that is `timm.data.create_transform(**timm.data.resolve_model_data_config(model))`, and for "
            "torchvision `weights.transforms()`."
        )
    return transform


def unwrapped_module(module: Any) -> nn.Module:
    """Return the module inside `torch.compile` and `DataParallel`. Raise if a copy of it would not be independent."""
    module = getattr(module, "_orig_mod", module)
    module = module.module if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) else module
    if any(inspect.isfunction(vars(layer).get("forward")) for layer in module.modules()):
        raise _invalid("A `forward` was assigned to the model, so a copy would run the original. Wrap it in a Module.")
    return module


def own_class_names(module: nn.Module, logits: int) -> list[str] | None:
    """Return a transformers model's labels, unless they are its placeholders or are for another head."""
    labels = getattr(getattr(module, "config", None), "id2label", None)
    if not labels or len(labels) != logits or all(str(name).startswith("LABEL_") for name in labels.values()):
        return None
    return ordered_class_names(labels, "The model's `id2label`")


class ModelInMemory:
    # The outputs are never cached, because the module's code can change while its weights stay the same.
    cache_key = None

    def __init__(self, module: Any, transform: Transform | None, options: ModelOptions, size: tuple[int, int]) -> None:
        """Refuse a model that cannot run. `size` is a probe image's size, since the transform may not resize."""
        self._transform = required_transform(transform)
        if stray := options.model_dump(exclude_defaults=True).keys() - {"class_names", "layer", "task"}:
            detail = f"`model.{min(stray)}` is for a checkpoint. A model in memory runs as it is, with its `transform`."
            raise UaceError("invalid_options", detail, "options")
        self._module = unwrapped_module(module)
        if isinstance(self._module, torch.jit.ScriptModule):
            raise _invalid("A TorchScript model hides its last layer. Pass the file that `uace.export` writes for it.")
        self._sample = _noise(*size)

    def weights_id(self) -> str:
        """Return a digest of the weights, for the report's provenance."""
        digest = hashlib.sha256()
        for name, value in self._module.state_dict().items():
            if isinstance(value, Tensor):
                digest.update(name.encode() + value.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
        return f"sha256:{digest.hexdigest()}"

    def load(self, options: ModelOptions, device: torch.device, limits: Limits) -> Classifier:
        """Load a copy of the module, in float32 and evaluation mode, so that the user's module is not changed."""
        try:
            network, prepare = self._try_out(device, "RGB")
        except UaceError as in_colour:
            try:  # As for a checkpoint, a model of one channel gets grey pictures.
                network, prepare = self._try_out(device, "L")
            except UaceError:
                raise in_colour from in_colour.__cause__
        if prepare.is_random(self._sample):
            raise _invalid("The `transform` is random, as for training. Pass the one that you evaluate with.")
        used = ModelUsed(architecture=f"python:{type(self._module).__name__}", weights_key=None, preprocess=None)
        return Classifier(network, used, own_class_names(self._module, len(network.head_weight)), [], prepare)

    def _try_out(self, device: torch.device, mode: str) -> tuple[TorchNetwork, Preparation]:
        prepare = Preparation(self._transform, mode)
        batch = prepare(self._sample)[None]
        try:
            network = TorchNetwork(copy.deepcopy(self._module).float(), device)
            network(batch)
        except Exception as error:
            if isinstance(error, UaceError) or machines_fault(error):
                raise
            shape = tuple(batch.shape[1:])
            raise _invalid(f"A copy of the model does not run on a batch of {shape}: {error}") from error
        return network, prepare
