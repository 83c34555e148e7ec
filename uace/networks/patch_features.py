"""DINOv2 as an image reader: the features of each patch, and how much the class token attends to it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.errors import UaceError
from uace.networks.device_errors import machines_fault
from uace.networks.encoders.sources import Source
from uace.networks.images.image_pass import LoadedReader, Reader
from uace.networks.precision import precision_for
from uace.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

KIND = "patch_features"
_SIDE = 224
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


@contextmanager
def _or_unavailable() -> Iterator[None]:
    try:
        yield
    except (MemoryError, UaceError):
        raise
    except Exception as error:
        detail = f"the network that makes automatic ones (UACE_MASK_MODEL) could not be loaded ({type(error).__name__})"
        raise machines_fault(error) or UaceError("masks_unavailable", detail, "masks") from error


def reader(settings: Settings, progress: Callable[[str, int, int], None]) -> Reader:
    """Return the reader, after downloading its weights if they are not on this machine."""
    if settings.mask_model == "none":
        raise UaceError("masks_unavailable", "automatic ones are turned off (UACE_MASK_MODEL)", "masks")
    source = Source.at(settings.mask_model)
    with _or_unavailable():
        if not source.digests():
            source.fetch(partial(progress, "downloading"))
        if not (files := source.digests()):
            raise FileNotFoundError
    return Reader(KIND, [asdict(files), precision_for(None, settings)], partial(_load, source, settings))


def prepare(picture: Image.Image) -> NDArray[np.uint8]:
    """Return the network's input before it is normalised, (height, width, 3)."""
    return np.array(picture.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, reducing_gap=3))


def _load(source: Source, settings: Settings) -> LoadedReader:
    import torch
    from transformers import Dinov2Model

    from uace.networks.devices import choose_device, mixed_precision, to_device
    from uace.networks.transformers_models import describe_mismatches, quietly

    device = choose_device(settings)
    with _or_unavailable(), quietly():
        model, loading = Dinov2Model.from_pretrained(
            source.folder(), attn_implementation="eager", output_loading_info=True, local_files_only=True
        )
        if mismatches := describe_mismatches(loading):
            raise ValueError(mismatches)
    model.eval().to(device)
    mean, deviation = (torch.tensor(values, device=device) for values in (_MEAN, _STD))

    @torch.inference_mode()
    def run(batch: "Tensor") -> dict[str, "Tensor"]:
        pixels = (to_device(batch, device) / 255 - mean) / deviation
        with mixed_precision(device, precision_for(None, settings)):
            found = model(pixel_values=pixels.permute(0, 3, 1, 2), output_attentions=True)
        return {
            "patches": found.last_hidden_state[:, 1:].half().cpu(),
            "attention": found.attentions[-1][:, :, 0, 1:].float().mean(dim=1).cpu(),
        }

    return LoadedReader(prepare, run, str(device))
