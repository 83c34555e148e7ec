"""The edits that need only the view (the image after resizing and cropping). Each function returns the edited view."""

import io
import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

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
    return to_picture(value[..., None] - chroma[..., None] * np.minimum(phases, 4 - phases).clip(0, 1))


def brightness(image: EditableImage, edit: Edit) -> Image.Image:
    return image.view.point(lambda level: min(255, round(level * edit.amount)))


def blur(image: EditableImage, edit: Edit) -> Image.Image:
    return image.view.filter(ImageFilter.GaussianBlur(edit.amount))


def noise(image: EditableImage, edit: Edit) -> Image.Image:
    shape = (image.view.height, image.view.width, 1 if image.converter.is_grey else 3)
    draws = image.random(b"noise").standard_normal(shape, np.float32)
    return to_picture(np.asarray(image.view) + 255 * edit.amount * draws)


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


def flip(image: EditableImage, edit: Edit) -> Image.Image:
    return ImageOps.mirror(image.view) if edit.direction == "horizontal" else ImageOps.flip(image.view)


def zoom(image: EditableImage, edit: Edit) -> Image.Image:
    return _moved(image.view, scale=edit.amount)


def shift(image: EditableImage, edit: Edit) -> Image.Image:
    width, height = image.view.size
    by = (round(edit.amount * width), 0) if edit.direction == "horizontal" else (0, round(edit.amount * height))
    return _moved(image.view, by=by)


def rotate(image: EditableImage, edit: Edit) -> Image.Image:
    return _moved(image.view, degrees=edit.amount)


def _moved(view: Image.Image, *, scale: float = 1, degrees: float = 0, by: tuple[int, int] = (0, 0)) -> Image.Image:
    """Scale and turn the view about its centre, and shift it.

    What comes into sight is the view's mirror image. A plain fill would add a border, which the model may react to.
    """
    margin = max(view.size)
    mirrored = Image.fromarray(np.pad(np.asarray(view), [(margin, margin), (margin, margin), (0, 0)], "symmetric"))
    cos = math.cos(math.radians(degrees)) / scale
    sin = math.sin(math.radians(degrees)) / scale
    # Pillow wants the map from each new pixel back to its source.
    back = np.array([[cos, -sin], [sin, cos]])
    centre = np.divide(view.size, 2)
    offset = margin + centre - back @ (centre + by)
    coefficients = np.column_stack([back, offset]).ravel().tolist()
    return mirrored.transform(view.size, Image.Transform.AFFINE, coefficients, Image.Resampling.BICUBIC)


def to_picture(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
