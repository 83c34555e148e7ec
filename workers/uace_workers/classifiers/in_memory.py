"""Making a classifier of a user's own `torch.nn.Module`, in the user's own process."""

import copy
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from uace.contract.options import ModelOptions
from uace.contract.report import ModelUsed
from uace.errors import UaceError
from uace_service.settings import Settings
from uace_workers.classifiers.classifier import Classifier, TorchNetwork
from uace_workers.device_errors import machines_fault

# A flip that is made half of the time escapes this many trials once in a million.
_TRIALS = 20


def _invalid(detail: str) -> UaceError:
    return UaceError("invalid_model", detail, "model")


class ModelInMemory:
    # Its outputs depend on code that can change while its weights stay the same, so they are never kept.
    cache_key = None

    def __init__(
        self,
        module: nn.Module,
        transform: Callable[[Image.Image], Any] | None,
        options: ModelOptions,
        size: tuple[int, int],
    ) -> None:
        """Check the model and its options. `size` is that of a probe image, since the transform may not resize."""
        if transform is None:
            raise _invalid(
                "Pass `transform`: the function that makes the model's input from a PIL image, as in evaluation. For "
                "timm that is `timm.data.create_transform(**timm.data.resolve_model_data_config(model))`, and for "
                "torchvision `weights.transforms()`."
            )
        if stray := options.model_dump(exclude_defaults=True).keys() - {"class_names", "layer"}:
            detail = f"`model.{min(stray)}` is for a checkpoint. A model in memory runs as it is, with its `transform`."
            raise UaceError("invalid_options", detail, "options")
        if isinstance(module, torch.jit.ScriptModule):
            raise _invalid("A TorchScript model hides its last layer. Pass the module that it was made from.")
        self._module, self._transform, self._size = module, transform, size
        self._shape: torch.Size | None = None

    def weights_id(self) -> str:
        """Return a digest of the weights, for the report's provenance."""
        digest = hashlib.sha256()
        for name, value in self._module.state_dict().items():
            if isinstance(value, Tensor):
                digest.update(name.encode() + value.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
        return f"sha256:{digest.hexdigest()}"

    def load(self, options: ModelOptions, device: torch.device, settings: Settings) -> Classifier:
        """Run a copy of the module, in float32 and evaluation mode, so that the user's stays as it is."""
        sample = Image.fromarray(np.random.default_rng(0).integers(256, size=(*self._size[::-1], 3), dtype=np.uint8))
        first = self._prepare(sample)
        if any(not torch.equal(first, self._prepare(sample)) for _ in range(_TRIALS)):
            raise _invalid("The `transform` is random, as for training. Pass the one that you evaluate with.")
        module = self._module.module if isinstance(self._module, nn.DataParallel) else self._module
        try:
            network = TorchNetwork(copy.deepcopy(module).float(), device)
            network(first[None])
        except Exception as error:
            if isinstance(error, UaceError) or machines_fault(error):
                raise
            raise _invalid(f"A copy of the model does not run on a batch of {tuple(first.shape)}: {error}") from error
        architecture = f"python:{type(module).__name__}"
        used = ModelUsed(architecture=architecture, weights_key=None, preprocess=None)
        return Classifier(network, used, None, [], self._prepare)

    def _prepare(self, image: Image.Image) -> Tensor:
        try:
            prepared = self._transform(image.copy())  # The encoder is given the same picture.
        except Exception as error:
            raise _invalid(f"The `transform` fails on a PIL image in RGB: {error!r}") from error
        if not isinstance(prepared, Tensor):
            raise _invalid(f"The `transform` returns a {type(prepared).__name__}. It must return one image's tensor.")
        self._shape = self._shape or prepared.shape
        if prepared.shape != self._shape:
            shapes = f"{tuple(self._shape)} and {tuple(prepared.shape)}"
            raise _invalid(f"The `transform` returns tensors of shapes {shapes}. Make it resize or crop to one.")
        return prepared.detach().cpu().float() if prepared.is_floating_point() else prepared.cpu()
