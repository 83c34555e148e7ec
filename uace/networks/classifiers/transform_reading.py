"""Finding the `Preprocessing` that gives the same tensors as a user's `transform`.

The transform is run on test pictures, and its code is never inspected. So it may come from any library, or be a plain
function.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError
from torch import Tensor, nn
from torchvision.transforms import Compose
from torchvision.transforms.functional import pil_to_tensor

from uace.contract.model import Preprocess, Preprocessing
from uace.errors import UaceError
from uace.networks.classifiers.architectures import crop_share
from uace.networks.classifiers.in_memory import Preparation, Transform
from uace.networks.classifiers.preprocessing_search import INTERPOLATIONS, OPENCV_INTERPOLATIONS, ROUNDINGS
from uace.networks.classifiers.resizing import Size, in_the_models_colours, resize_and_crop

# In pixel levels out of 255. Libraries round at different steps, and some do not clip what interpolation overshoots.
_MOST_ERROR_ON_NOISE = 3
_MOST_MEAN_ERROR_ON_IMAGES = 1
# Widths and heights, as multiples of the input's longer side. Several shapes are needed to tell the roundings apart.
_SHAPES = ((1.61, 1.23), (1.31, 1.79), (2.03, 1.37), (1.43, 1.67), (1.73, 1.19), (1.27, 2.11), (0.83, 0.59), (3.1, 2.3))


class _CannotExpress(Exception):
    """The message says what the transform does."""


def read_transform(transform: Transform, mode: str, pictures: Sequence[Image.Image]) -> Preprocessing:
    """Return the preprocessing that equals `transform`, which takes PIL images in `mode`, or name the step at fault."""
    try:
        return _describe(Preparation(transform, mode), pictures)
    except _CannotExpress as reason:
        steps = _steps_at_fault(transform, mode, pictures)
        what = " and ".join(f"the step {_name(step)}" for step in steps) or f"the transform {_name(transform)}"
        detail = (
            f"A service cannot repeat {what}: {reason}. It can resize, crop the centre, make grey, reorder channels "
            "and normalise. Move any other step into the model's `forward`, or run `uace.explain` in this process."
        )
        raise UaceError("invalid_model", detail, "model") from None


def _name(step: Any) -> str:
    function = getattr(step, "lambd", step)  # torchvision's `Lambda` does not show its function.
    name = getattr(function, "__qualname__", None) or " ".join(repr(function).split())
    return f"`{name[:300]}`"


def _steps_at_fault(transform: Any, mode: str, pictures: Sequence[Image.Image]) -> list[Any]:
    """Return the one or two steps of a `Compose` without which it can be expressed, or [] if there are none."""
    steps = list(_steps(transform))
    for count in (1, 2):
        for dropped in combinations(range(len(steps)), count):
            others = Compose([step for at, step in enumerate(steps) if at not in dropped])
            with suppress(_CannotExpress, UaceError):
                _describe(Preparation(others, mode), pictures)
                return [steps[at] for at in dropped]
    return []


def _steps(transform: Any) -> Iterator[Any]:
    if isinstance(transform, nn.Sequential) or type(transform).__name__ == "Compose":
        for step in getattr(transform, "transforms", transform):
            yield from _steps(step)
    else:
        yield transform


def _describe(prepare: Preparation, pictures: Sequence[Image.Image]) -> Preprocessing:
    size = pictures[0].size
    results = [prepare(picture) for picture in pictures]
    if results[0].ndim != 3 or len(results[0]) not in (1, 3):
        raise _CannotExpress(f"it gives a tensor of shape {tuple(results[0].shape)}, not (1 or 3, height, width)")
    if prepare.is_random(_noise(size)):
        raise _CannotExpress("it is random, as for training")
    height, width = results[0].shape[1:]
    plain = Preprocessing(
        size=(height, width), crop_pct=1, crop_mode="squash", interpolation="bilinear", **_colours(prepare, size)
    )

    recipes = list(_geometries(prepare, plain, size))
    # The summed error of each recipe that is still in the running, by its index.
    candidates = dict.fromkeys(range(len(recipes)), 0.0)
    side = max(height, width)
    for test_size in [*((round(across * side), round(down * side)) for across, down in _SHAPES), size]:
        noise = _noise(test_size)
        try:
            theirs = _levels(prepare(noise), plain)
        except UaceError:
            continue  # The transform is only for images of the user's own size or shape.
        for at in list(candidates):
            errors = (_ours(noise, recipes[at]) - theirs).abs()
            candidates[at] += errors.mean().item()
            if not errors.max() <= _MOST_ERROR_ON_NOISE:
                del candidates[at]
    if not candidates:
        raise _CannotExpress("no resize and centre crop gives the same pixels")
    best = recipes[min(candidates, key=candidates.__getitem__)]
    for picture, result in zip(pictures, results, strict=True):
        if not (_ours(picture, best) - _levels(result, best)).abs().mean() <= _MOST_MEAN_ERROR_ON_IMAGES:
            raise _CannotExpress("what it does depends on the image")
    return best


def _colours(prepare: Preparation, size: Size) -> dict[str, Any]:
    """Measure the normalisation and the channel order on pictures of one colour."""

    def centre(colour: str) -> Tensor:
        result = prepare(Image.new("RGB", size, colour))
        return result[:, result.shape[1] // 2, result.shape[2] // 2].double()

    black = centre("black")
    std = 1 / (centre("white") - black)
    mean = -black * std
    red = centre("red") * std + mean
    order = "rgb"
    if len(red) == 3 and red[0] < 0.5:
        order = "bgr" if red[2] > 0.5 else "grey"
    # The digits beyond these are float32's rounding.
    pixel_range, digits = (255, 3) if std.max() < 0.01 else (1, 6)
    colours = {
        "mean": [round(value * pixel_range, digits) + 0.0 for value in mean.tolist()],
        "std": [round(value * pixel_range, digits) for value in std.tolist()],
        "pixel_range": pixel_range,
        "channel_order": order,
    }
    try:
        Preprocess.model_validate(colours)
    except ValidationError:
        raise _CannotExpress("no mean and standard deviation give the same colours") from None
    return colours


def _geometries(prepare: Preparation, plain: Preprocessing, own_size: Size) -> Iterator[Preprocessing]:
    """Yield every way to resize and crop that shows about as much of an image as the transform, the usual first."""
    height, width = plain.size
    side = max(plain.size)
    shares = [1.0]
    for size in ((3 * width, 3 * height), own_size):
        with suppress(UaceError):
            estimate = round(side / _share_shown(prepare, plain, size))
            resized = [estimate + step for step in (0, -1, 1, -2, 2)]
            shares += [crop_share(side, full) for full in resized if side / 2 <= full < 4 * side]
            break
    for share in dict.fromkeys(shares):
        for mode in ("squash", "center", "border"):
            for rounding in ROUNDINGS:
                for interpolation in (*INTERPOLATIONS, *OPENCV_INTERPOLATIONS):
                    yield plain.model_copy(update={"crop_pct": share, "crop_mode": mode} | rounding | interpolation)


def _share_shown(prepare: Preparation, plain: Preprocessing, size: Size) -> float:
    """Estimate `crop_pct` from how steeply a ramp from black to white rises across the middle of the result."""
    width, height = size
    ramp = 255 * (np.arange(width) + 0.5) / width
    # Dithering makes the columns' means more exact than one level.
    dithered = ramp + np.random.default_rng(0).random((height, width))
    levels = _levels(prepare(Image.fromarray(dithered.clip(0, 255).astype(np.uint8))), plain)
    rows, columns = (slice(side // 4, side - side // 4) for side in plain.size)
    profile = levels[0, rows, columns].nan_to_num().mean(dim=0).numpy()
    slope = np.polyfit(np.arange(len(profile)), profile, 1)[0]
    return max(slope * plain.size[1] / 255, 1e-3)


def _noise(size: Size) -> Image.Image:
    """Return noise, on which any two ways to resize differ. It has medium levels, so that nothing overshoots."""
    width, height = size
    return Image.fromarray(np.random.default_rng(0).integers(72, 184, (height, width, 3), dtype=np.uint8))


def _levels(result: Tensor, recipe: Preprocessing) -> Tensor:
    """Undo the normalisation and the channel order, to give levels from 0 to 255."""
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (recipe.mean, recipe.std))
    levels = (result * std + mean) * (255 / recipe.pixel_range)
    return levels.flip(0) if recipe.channel_order == "bgr" else levels


def _ours(picture: Image.Image, recipe: Preprocessing) -> Tensor:
    return pil_to_tensor(resize_and_crop(in_the_models_colours(picture, recipe), recipe)).float()
