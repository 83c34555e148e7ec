"""Resizing and cropping a picture as a `Preprocessing` describes, to the pixel as the usual libraries do it."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uace.contract.model import Preprocessing

Size = tuple[int, int]
"""A width and a height."""


def in_the_models_colours(picture: Image.Image, recipe: Preprocessing) -> Image.Image:
    """Make an RGB picture grey, with one channel or three, if the model takes it so."""
    if len(recipe.mean) == 1:
        return picture.convert("L")
    return picture.convert("L").convert("RGB") if recipe.channel_order == "grey" else picture


def resize_and_crop(picture: Image.Image, recipe: Preprocessing) -> Image.Image:
    """Return the picture at the model's input size. Where the resized picture is too small, it is padded."""
    resized = _resize(picture, _resized_size(picture.size, recipe), recipe)
    height, width = recipe.size
    left = _crop_start(resized.width - width, recipe)
    top = _crop_start(resized.height - height, recipe)
    canvas = Image.new(picture.mode, (width, height), _padding(recipe))
    canvas.paste(resized, (-left, -top))
    return canvas


def _resized_size(size: Size, recipe: Preprocessing) -> Size:
    width, height = size
    full_height, full_width = (math.floor(side / recipe.crop_pct) for side in recipe.size)
    if recipe.crop_mode == "squash":
        return full_width, full_height
    fit = min if recipe.crop_mode == "border" else max
    if recipe.rounding == "albumentations":
        scale = fit(full_width / width, full_height / height)
        return max(round(width * scale), 1), max(round(height * scale), 1)
    if recipe.crop_mode == "center" and full_width == full_height:
        shorter = min(size)
        return full_width * width // shorter, full_height * height // shorter
    # timm's `ResizeKeepRatio`. It divides where Albumentations multiplies, so a half can round the other way.
    ratio = (max if recipe.crop_mode == "border" else min)(width / full_width, height / full_height)
    return max(round(width / ratio), 1), max(round(height / ratio), 1)


def _crop_start(excess: int, recipe: Preprocessing) -> int:
    """Return where the crop starts on a side that is `excess` pixels too long. A negative start means padding."""
    if excess > 0 and recipe.rounding == "torchvision":
        return round(excess / 2)
    return math.trunc(excess / 2)


def _padding(recipe: Preprocessing) -> tuple[int, ...] | int:
    if recipe.crop_mode != "border":
        return 0
    mean = recipe.mean[::-1] if recipe.channel_order == "bgr" else recipe.mean
    return tuple(round(255 * value / recipe.pixel_range) for value in mean)


def _resize(picture: Image.Image, size: Size, recipe: Preprocessing) -> Image.Image:
    if recipe.interpolation == "lanczos" or (recipe.antialias and recipe.interpolation != "area"):
        return picture.resize(size, Image.Resampling[recipe.interpolation.upper()])
    planes = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    width, height = size
    if recipe.interpolation == "nearest":
        planes = planes[:, _nearest(picture.height, height)][:, :, _nearest(picture.width, width)]
    else:
        levels = torch.from_numpy(planes.astype(np.float32))
        if recipe.interpolation == "area":
            levels = _coverage(picture.height, height) @ levels @ _coverage(picture.width, width).T
        else:
            levels = torch.nn.functional.interpolate(levels[None], (height, width), mode=recipe.interpolation)[0]
        planes = levels.add(0.5).clamp(0, 255).byte().numpy()
    return Image.merge(picture.mode, [Image.fromarray(plane) for plane in planes])


def _nearest(old: int, new: int) -> list[int]:
    """Return the old pixel that OpenCV takes for each new one. The two divisions repeat its floating-point error."""
    step = 1 / (new / old)
    return [math.floor(at * step) for at in range(new)]


def _coverage(old: int, new: int) -> Tensor:
    """Return the share of each new pixel that each old pixel covers, (new, old)."""
    edges = torch.linspace(0, old, new + 1, dtype=torch.float64)[:, None]
    covered_up_to_edge = (edges - torch.arange(old)).clamp(0, 1)
    return (covered_up_to_edge.diff(dim=0) * new / old).float()
