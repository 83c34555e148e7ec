"""Splitting preprocessing in two, so that images stay uint8 until a whole batch is normalised on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

# torchvision's own, and the subclasses in timm and open_clip.
_TO_TENSOR = ("ToTensor", "MaybeToTensor")


@dataclass(frozen=True)
class SplitTransform:
    first: Callable[[Image.Image], Tensor]
    """The step for one picture, on the CPU."""
    second: Callable[[Tensor], Tensor] = lambda batch: batch
    """The step for a stack of the first step's results, on any device."""


def split(transform: Any) -> SplitTransform:
    """Move a final ToTensor and Normalize to the second step, if the transform has them. The result is identical."""
    steps = transform.transforms if type(transform) is transforms.Compose else []
    if len(steps) < 2 or type(steps[-2]).__name__ not in _TO_TENSOR or type(steps[-1]) is not transforms.Normalize:
        return SplitTransform(transform)
    mean, deviation = (torch.as_tensor(values).float().view(-1, 1, 1) for values in (steps[-1].mean, steps[-1].std))
    return SplitTransform(
        transforms.Compose([*steps[:-2], pil_to_tensor]),
        lambda batch: batch.float().div_(255).sub_(mean.to(batch.device)).div_(deviation.to(batch.device)),
    )
