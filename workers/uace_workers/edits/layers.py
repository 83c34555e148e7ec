"""`overlay` and `text`: a layer with alpha over the view. The control is the same layer with its pixels shuffled."""

import io
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageStat

from uace.contract.edits import Edit
from uace_service.formats.fonts import read_font
from uace_service.formats.materials import Materials
from uace_service.settings import Settings
from uace_workers.cache import digest
from uace_workers.edits.editor import Editor, Subject, Variants, material_digest, material_picture
from uace_workers.edits.lens import Size
from uace_workers.images.decoding import decode_with_alpha

_Box = tuple[int, int, int, int]
# A shuffle that changes less of the layer than this is no control. Within its box, a solid disc changes by 0.43.
_LEAST_CHANGE = 0.5
# A layer that changes an image by less than this share of what its control does is on the image already. A shuffle
# within the layer's box meets the same surroundings, so it is the finer measure, and catches see-through layers too.
_ALREADY_THERE_IN_BOX, _ALREADY_THERE = 0.7, 0.25


def overlay(edit: Edit, materials: Materials, settings: Settings) -> Editor:
    assert edit.file
    member = materials.file(edit.file)

    def draw(size: Size) -> Image.Image:
        left, top, right, bottom = (round(share * side) for share, side in zip(edit.box, 2 * size, strict=True))
        layer = Image.new("RGBA", size)
        if right > left and bottom > top:
            picture = material_picture(member, settings, decode_with_alpha)
            layer.paste(picture.resize((right - left, bottom - top), Image.Resampling.BILINEAR), (left, top))
        return layer

    return _layer_editor(draw, edit.opacity, material_digest(member))


def text(edit: Edit, materials: Materials, settings: Settings) -> Editor:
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
        """Return the layer, the box to shuffle it in, and whether even that changes little. None if it is blank."""
        layer = draw(size)
        layer.putalpha(layer.getchannel("A").point(lambda alpha: round(alpha * opacity)))
        if not (box := layer.getbbox()):
            return None
        if _change(layer, box) < _LEAST_CHANGE:
            box = (0, 0, *size)
        return layer, box, _change(layer, box) < _LEAST_CHANGE

    def apply(subject: Subject, _: object) -> Variants | None:
        if not (found := drawn(subject.view.size)):
            return None
        layer, box, is_weak = found
        shuffled = _shuffled(layer, box, subject.random(b"shuffle"))
        after, control = (_laid_over(subject.view, each) for each in (layer, shuffled))
        share = _ALREADY_THERE_IN_BOX if box == layer.getbbox() else _ALREADY_THERE
        if _distance(after, subject.view) < share * _distance(control, subject.view):
            return None
        return Variants(subject.with_view(after), control=subject.with_view(control), weak_control=is_weak)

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
    """Return how much a shuffle within the box changes what is visible of the layer, from 0 to 2.

    Colours count from mid-grey, so that a dark layer and its light negative get the same answer.
    """

    def visible(picture: Image.Image) -> np.ndarray:
        pixels = np.asarray(picture, np.float32) / 255
        return (pixels - [0.5, 0.5, 0.5, 0]) * pixels[..., 3:]

    before, after = visible(layer), visible(_shuffled(layer, box, np.random.default_rng(0)))
    return float(np.abs(after - before).sum() / np.abs(before).sum())
