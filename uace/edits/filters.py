"""The edits that need only the view (the image after resizing and cropping). Each function returns the edited view."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps, ImageStat

from uace.contract.edits import Edit
from uace.edits.editor import EditableImage, Editor, Variants
from uace.inputs.materials import Materials
from uace.limits import Limits

Filter = Callable[[EditableImage, Edit], Image.Image]


def filtering(change: Filter, *, keep_padding: bool = True) -> Callable[[Edit, Materials, Limits], Editor]:
    """Turn a filter into an `EDITORS` entry. With `keep_padding`, the preprocessing's padding is not edited."""

    def make(edit: Edit, materials: Materials, limits: Limits) -> Editor:
        def apply(image: EditableImage, _: object) -> Variants:
            edited = change(image, edit)
            if keep_padding:
                inside = Image.fromarray(np.asarray(image.unpadded) == 255)
                edited = Image.composite(edited, image.view, inside)
            return Variants(image.with_view(edited))

        return Editor(apply)

    return make


def grey(image: EditableImage, edit: Edit) -> Image.Image:
    return ImageEnhance.Color(image.view).enhance(1 - edit.amount)


def hue(image: EditableImage, edit: Edit) -> Image.Image:
    """Rotate the hue. Pillow's HSV mode has only 256 hues, so a round trip through it would itself alter the image."""
    red, green, blue = planes = np.asarray(image.view, np.float32).transpose(2, 0, 1).copy()
    value, chroma = planes.max(axis=0), np.ptp(planes, axis=0)
    scaled = np.select(
        [value == red, value == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma
    )
    sixths = scaled / np.maximum(chroma, 1) + edit.amount / 60
    phases = (sixths[..., None] + np.array([5, 3, 1], np.float32)) % 6
    return _picture(value[..., None] - chroma[..., None] * np.minimum(phases, 4 - phases).clip(0, 1))


def brightness(image: EditableImage, edit: Edit) -> Image.Image:
    return image.view.point(lambda level: min(255, round(level * edit.amount)))


def blur(image: EditableImage, edit: Edit) -> Image.Image:
    return image.view.filter(ImageFilter.GaussianBlur(edit.amount))


def noise(image: EditableImage, edit: Edit) -> Image.Image:
    shape = (image.view.height, image.view.width, 1 if image.converter.is_grey else 3)
    draws = image.random(b"noise").standard_normal(shape, np.float32)
    return _picture(np.asarray(image.view) + 255 * edit.amount * draws)


def jpeg(image: EditableImage, edit: Edit) -> Image.Image:
    packed = io.BytesIO()
    image.view.save(packed, "JPEG", quality=round(edit.amount))
    return Image.open(packed).convert("RGB")


def border(image: EditableImage, edit: Edit) -> Image.Image:
    view, width = image.view, round(edit.amount * min(image.view.size))
    framed = Image.new("RGB", view.size, edit.colour or "black")
    if 2 * width < min(view.size):
        framed.paste(ImageOps.crop(view, width), (width, width))
    return framed


def cover(image: EditableImage, edit: Edit) -> Image.Image:
    covered = image.view.copy()
    left, top, right, bottom = (round(share * side) for share, side in zip(edit.box, 2 * covered.size, strict=True))
    mean = tuple(map(round, ImageStat.Stat(covered, image.unpadded).mean))
    covered.paste(edit.colour or mean, (left, top, right, bottom))
    return covered


def flip(image: EditableImage, edit: Edit) -> Image.Image:
    return ImageOps.mirror(image.view) if edit.direction == "horizontal" else ImageOps.flip(image.view)


def _picture(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
