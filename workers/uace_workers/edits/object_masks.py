"""Turning a mask of any form into a black and white picture that lies exactly on its upright image."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image, ImageDraw

from uace_service.formats.archive import Member
from uace_service.formats.masks import Mask, shapes_of
from uace_service.formats.masks_shapes import Outlines, invalid_masks
from uace_service.settings import Settings
from uace_workers.cache import digest
from uace_workers.edits.lens import Size
from uace_workers.images.decoding import decode_as, read_bytes
from uace_workers.images.unreadable import Unreadable

# What makes a picture upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_MOST_COLOURS = 1024


@dataclass(frozen=True)
class ObjectMask:
    picture: Image.Image
    """White on the object, and black elsewhere."""
    orientation_assumed: bool
    """Whether EXIF turns the image, and the mask would fit it either way. It was then laid on the upright image."""


def mask_digest(mask: Mask) -> bytes:
    if isinstance(mask, Outlines):
        return digest(repr((mask.shapes, mask.size, mask.in_fractions)).encode())
    try:
        return digest(read_bytes(mask))
    except Unreadable as reason:
        raise _unreadable(mask, reason) from reason


def draw_mask(
    mask: Mask, category: int | str | None, image: str, size: Size, orientation: int, settings: Settings
) -> ObjectMask:
    """Draw the mask of an image whose upright size is `size`. The mask may be of another scale, but not shape."""
    if isinstance(mask, Outlines):
        own_size = mask.size or size
        settings.check_limit("max_pixels", own_size[0] * own_size[1], f"pixels for {mask.name!r}", "masks")
        picture = _from_shapes(mask, category, own_size)
    else:
        try:
            picture = decode_as(partial(_from_picture, category=category), read_bytes(mask), settings)
        except Unreadable as reason:
            raise _unreadable(mask, reason) from reason

    fits_upright = _same_shape(picture.size, size)
    fits_as_stored = orientation in _TURNS and _same_shape(
        picture.size, size[::-1] if orientation in _SIDEWAYS else size
    )
    if not fits_upright and not fits_as_stored:
        raise invalid_masks(
            f"The mask {mask.name!r} is {picture.width} × {picture.height}, and its image {image!r} is {size[0]} × "
            f"{size[1]}. Give it the image's size or proportions."
        )
    picture = picture if fits_upright else picture.transpose(_TURNS[orientation])
    is_sizeless = isinstance(mask, Outlines) and mask.size is None
    fits_both = orientation in _TURNS if is_sizeless else fits_upright and fits_as_stored
    return ObjectMask(picture.resize(size, Image.Resampling.NEAREST), fits_both)


def _unreadable(mask: Member, reason: Unreadable) -> Exception:
    return invalid_masks(f"The mask {mask.name!r} cannot be used: {reason}.")


def _same_shape(one: Size, other: Size) -> bool:
    """Return whether the smaller size is the larger one scaled, give or take a pixel of rounding."""
    (width, height), (full_width, full_height) = sorted((one, other))
    return abs(width * full_height - height * full_width) <= max(full_width, full_height)


def _from_shapes(outlines: Outlines, category: int | str | None, size: Size) -> Image.Image:
    picture = Image.new("L", size)
    for shape in shapes_of(outlines, category):
        if shape.form == "runs":
            values = np.resize(np.array([0, 255], np.uint8), len(shape.numbers))
            by_column = np.repeat(values, np.array(shape.numbers, int)).reshape(size)
            picture.paste(255, mask=Image.fromarray(by_column.T))
            continue
        points = np.reshape(shape.numbers, (-1, 2)) * (size if outlines.in_fractions else 1)
        if shape.form == "box":
            picture.paste(255, tuple(np.rint(points).astype(int).ravel().tolist()))
        else:
            ImageDraw.Draw(picture).polygon(points.ravel().tolist(), fill=255)
    return picture


def _from_picture(picture: Image.Image, category: int | str | None) -> Image.Image:
    """Take for the object the pixels with the value `category`, else the opaque ones, else those that are not zero."""
    if picture.format == "JPEG":
        raise Unreadable("it is a JPEG, whose noise would count as the object; export it as PNG")
    if category is not None:
        values = _values(picture)
        if values.ndim == 3:
            raise Unreadable("it is in colour, so `object` names no value in it; save it in grey or with a palette")
        return _black_and_white(values == category)
    if picture.has_transparency_data and not (alpha := np.asarray(picture.convert("RGBA"))[..., 3]).all():
        return _black_and_white(alpha)
    values = _values(picture.convert("RGB") if picture.mode == "P" and _is_renumbered(picture) else picture)
    levels = values.max(axis=2) if values.ndim == 3 else values
    if 0 < levels.min() < levels.max():
        raise Unreadable("it has several values but no zero, as a trimap has; give the object's value as `object`")
    return _black_and_white(levels)


def _values(picture: Image.Image) -> np.ndarray:
    """Return each pixel's value (H, W), or its colour (H, W, 3) if the picture is not grey."""
    if len(picture.getbands()) == 1:
        return np.asarray(picture)
    in_colour = picture.convert("RGB")
    if in_colour.getcolors(_MOST_COLOURS) is None:
        raise Unreadable("it has the many colours of a photograph; a mask is zero outside the object")
    colours = np.asarray(in_colour)
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours


def _is_renumbered(picture: Image.Image) -> bool:
    """Return whether a palette's first colour is not the background, as after an optimiser has sorted it."""
    first = tuple((picture.getpalette() or [0, 0, 0])[:3])
    shown = {colour for _, colour in picture.convert("RGB").getcolors() or []}
    return first != (0, 0, 0) and ((0, 0, 0) in shown or shown == {(255, 255, 255)})


def _black_and_white(values: np.ndarray) -> Image.Image:
    return Image.fromarray((values != 0).astype(np.uint8) * 255)
