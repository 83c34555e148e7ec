"""The edits that need nothing but the view. Each function returns the edited view."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps, ImageStat

from uace.contract.edits import Edit
from uace_service.formats.materials import Materials
from uace_service.settings import Settings
from uace_workers.edits.editor import Editor, Subject, Variants

Filter = Callable[[Subject, Edit], Image.Image]


def filtering(change: Filter, *, keep_padding: bool = True) -> Callable[[Edit, Materials, Settings], Editor]:
    """Make a kind of edit from a filter. Padding is no part of the photograph, so most filters leave it alone."""

    def make(edit: Edit, materials: Materials, settings: Settings) -> Editor:
        def apply(subject: Subject, _: object) -> Variants:
            edited = change(subject, edit)
            if keep_padding:
                inside = Image.fromarray(np.asarray(subject.unpadded) == 255)
                edited = Image.composite(edited, subject.view, inside)
            return Variants(subject.with_view(edited))

        return Editor(apply)

    return make


def grey(subject: Subject, edit: Edit) -> Image.Image:
    return ImageEnhance.Color(subject.view).enhance(1 - edit.amount)


def hue(subject: Subject, edit: Edit) -> Image.Image:
    """Turn HSV's hue. Pillow's own HSV has 256 hues, so going there and back would be an edit in itself."""
    red, green, blue = planes = np.asarray(subject.view, np.float32).transpose(2, 0, 1).copy()
    value, chroma = planes.max(axis=0), np.ptp(planes, axis=0)
    scaled = np.select(
        [value == red, value == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma
    )
    sixths = scaled / np.maximum(chroma, 1) + edit.amount / 60
    phases = (sixths[..., None] + np.array([5, 3, 1], np.float32)) % 6
    return _picture(value[..., None] - chroma[..., None] * np.minimum(phases, 4 - phases).clip(0, 1))


def brightness(subject: Subject, edit: Edit) -> Image.Image:
    return subject.view.point(lambda level: min(255, round(level * edit.amount)))


def blur(subject: Subject, edit: Edit) -> Image.Image:
    return subject.view.filter(ImageFilter.GaussianBlur(edit.amount))


def noise(subject: Subject, edit: Edit) -> Image.Image:
    shape = (subject.view.height, subject.view.width, 1 if subject.lens.is_grey else 3)
    draws = subject.random(b"noise").standard_normal(shape, np.float32)
    return _picture(np.asarray(subject.view) + 255 * edit.amount * draws)


def jpeg(subject: Subject, edit: Edit) -> Image.Image:
    packed = io.BytesIO()
    subject.view.save(packed, "JPEG", quality=round(edit.amount))
    return Image.open(packed).convert("RGB")


def border(subject: Subject, edit: Edit) -> Image.Image:
    view, width = subject.view, round(edit.amount * min(subject.view.size))
    framed = Image.new("RGB", view.size, edit.colour or "black")
    if 2 * width < min(view.size):
        framed.paste(ImageOps.crop(view, width), (width, width))
    return framed


def cover(subject: Subject, edit: Edit) -> Image.Image:
    covered = subject.view.copy()
    left, top, right, bottom = (round(share * side) for share, side in zip(edit.box, 2 * covered.size, strict=True))
    mean = tuple(map(round, ImageStat.Stat(covered, subject.unpadded).mean))
    covered.paste(edit.colour or mean, (left, top, right, bottom))
    return covered


def flip(subject: Subject, edit: Edit) -> Image.Image:
    return ImageOps.mirror(subject.view) if edit.direction == "horizontal" else ImageOps.flip(subject.view)


def _picture(levels: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
