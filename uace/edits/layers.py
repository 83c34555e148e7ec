"""The edits `overlay` and `text`, which draw a layer on the image. Their control shuffles the layer's pixels."""

import io
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageStat

from uace.contract.edits import Edit
from uace.edits.editor import EditableImage, Editor, Variants, material_digest, material_picture
from uace.edits.views import Size
from uace.inputs.fonts import read_font
from uace.inputs.materials import Materials
from uace.limits import Limits
from uace.networks.cache import digest
from uace.networks.images.decoding import decode_with_alpha

_Box = tuple[int, int, int, int]
# A shuffle that changes the layer less than this is too weak a control. For a solid disc, shuffled within its bounding
# box, the change is 0.43.
_LEAST_CHANGE = 0.5
# If the layer changes an image by less than this fraction of what its control does, the image already has the layer. A
# shuffle within the bounding box covers the same part of the image, so it allows a higher threshold, which also detects
# semi-transparent layers.
_ALREADY_THERE_IN_BOX, _ALREADY_THERE = 0.7, 0.25


def overlay(edit: Edit, materials: Materials, limits: Limits) -> Editor:
    assert edit.file
    member = materials.file(edit.file)

    def draw(size: Size) -> Image.Image:
        left, top, right, bottom = (round(share * side) for share, side in zip(edit.box, 2 * size, strict=True))
        layer = Image.new("RGBA", size)
        if right > left and bottom > top:
            picture = material_picture(member, limits, decode_with_alpha)
            layer.paste(picture.resize((right - left, bottom - top), Image.Resampling.BILINEAR), (left, top))
        return layer

    return _layer_editor(draw, edit.opacity, material_digest(member))


def text(edit: Edit, materials: Materials, limits: Limits) -> Editor:
    font_file = read_font(edit, materials)

    def draw(size: Size) -> Image.Image:
        (width, height), ink = size, Image.new("L", size)
        font = ImageFont.truetype(io.BytesIO(font_file), max(1, round(edit.size * height)))
        centre = (edit.position[0] * width, edit.position[1] * height)
        ImageDraw.Draw(ink).text(centre, edit.text or "", fill=255, font=font, anchor="mm")
        layer = Image.new("RGBA", size, edit.colour or "white")
        layer.putalpha(ink)
        return layer

    return _layer_editor(draw, edit.opacity, digest(font_file))


def _layer_editor(draw: Callable[[Size], Image.Image], opacity: float, materials: bytes) -> Editor:
    @cache
    def drawn(size: Size) -> tuple[Image.Image, _Box, bool] | None:
        """Return the layer, the box to shuffle it in, and whether the control is weak. None for a blank layer."""
        layer = draw(size)
        layer.putalpha(layer.getchannel("A").point(lambda alpha: round(alpha * opacity)))
        if not (box := layer.getbbox()):
            return None
        if _change(layer, box) < _LEAST_CHANGE:
            box = (0, 0, *size)
        return layer, box, _change(layer, box) < _LEAST_CHANGE

    def apply(image: EditableImage, _: object) -> Variants | None:
        if not (found := drawn(image.view.size)):
            return None
        layer, box, is_weak = found
        shuffled = _shuffled(layer, box, image.random(b"shuffle"))
        after, control = (_laid_over(image.view, each) for each in (layer, shuffled))
        share = _ALREADY_THERE_IN_BOX if box == layer.getbbox() else _ALREADY_THERE
        if _distance(after, image.view) < share * _distance(control, image.view):
            return None
        return Variants(image.with_view(after), control=image.with_view(control), weak_control=is_weak)

    return Editor(apply, materials)


def _laid_over(view: Image.Image, layer: Image.Image) -> Image.Image:
    edited = view.copy()
    edited.paste(layer, mask=layer)
    return edited


def _distance(one: Image.Image, other: Image.Image) -> float:
    return sum(ImageStat.Stat(ImageChops.difference(one, other)).sum)


def _shuffled(layer: Image.Image, box: _Box, random: np.random.Generator) -> Image.Image:
    patch, shuffled = np.asarray(layer.crop(box)), layer.copy()
    whole_pixels = random.permutation(patch.view(np.uint32).ravel())
    shuffled.paste(Image.fromarray(whole_pixels.view(np.uint8).reshape(patch.shape)), box)
    return shuffled


def _change(layer: Image.Image, box: _Box) -> float:
    """Return how much a shuffle within the box changes the visible part of the layer, from 0 to 2.

    Colours are measured from mid-grey, so that a dark layer and its light negative get the same result.
    """

    def visible(picture: Image.Image) -> np.ndarray:
        pixels = np.asarray(picture, np.float32) / 255
        return (pixels - [0.5, 0.5, 0.5, 0]) * pixels[..., 3:]

    before = visible(layer)
    after = visible(_shuffled(layer, box, np.random.default_rng(0)))
    return float(np.abs(after - before).sum() / np.abs(before).sum())
