"""Rasterising a mask of any format into a black and white image that is aligned with its upright photograph."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image, ImageFilter
from pycocotools import mask as coco_mask

from uace.edits.mask_pictures import TwoColourMask, black_and_white, object_in
from uace.edits.views import Size
from uace.inputs.archive import Member
from uace.inputs.masks import Mask, shapes_of
from uace.inputs.masks_shapes import Outlines, invalid_masks
from uace.limits import Limits
from uace.networks.cache import digest
from uace.networks.images.decoding import decode_as, read_bytes, stored_shape
from uace.networks.images.unreadable import Unreadable
from uace.networks.subject_masks import SubjectMask

# One of the user's masks, or one that we made.
AnyMask = Mask | SubjectMask

# The transpose that makes an image upright, for each EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# In pixels. pycocotools needs about 100 bytes for each.
_LONGEST_OUTLINE = 1_000_000
# As a share of the view's shorter side: 8 of 224 pixels.
_GROWTH = 1 / 28


@dataclass(frozen=True)
class ObjectMask:
    picture: Image.Image
    """White on the object, and black elsewhere."""
    orientation_assumed: bool
    """Whether EXIF rotates the image and the mask fits both ways. The mask is then applied to the upright image."""


def grown(mask: Image.Image) -> Image.Image:
    """Widen a mask a little, to take in the fur and the soft edges that its outline cuts off."""
    return mask.filter(ImageFilter.BoxBlur(_GROWTH * min(mask.size))).point(lambda level: 255 * (level > 8))


def mask_digest(mask: AnyMask) -> bytes:
    if isinstance(mask, SubjectMask):
        return digest(mask.bits)
    if isinstance(mask, Outlines):
        return digest(repr((mask.shapes, mask.size, mask.in_fractions)).encode())
    try:
        background = repr(mask.background).encode() if isinstance(mask, TwoColourMask) else b""
        return digest(read_bytes(mask) + background)
    except Unreadable as reason:
        raise _unreadable(mask, reason) from reason


def draw_mask(
    mask: Mask, category: int | str | None, image: str, size: Size, orientation: int, limits: Limits
) -> ObjectMask:
    """Draw the mask of an image whose upright size is `size`. The mask may differ in scale, but not in aspect ratio."""
    if isinstance(mask, Outlines):
        own_size = mask.size or size
        limits.check_limit("max_pixels", own_size[0] * own_size[1], f"pixels for {mask.name!r}", "masks")
        picture = _from_shapes(mask, category, own_size)
    else:
        background = mask.background if isinstance(mask, TwoColourMask) else None
        try:
            picture = decode_as(partial(object_in, value=category, background=background), read_bytes(mask), limits)
        except Unreadable as reason:
            raise _unreadable(mask, reason) from reason

    fits_upright = _same_shape(picture.size, size)
    fits_as_stored = orientation in _TURNS and _same_shape(picture.size, stored_shape(size, orientation))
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
            picture.paste(255, mask=_from_runs(shape.numbers, size))
            continue
        points = np.reshape(shape.numbers, (-1, 2)) * (size if outlines.in_fractions else 1)
        if shape.form == "box":
            picture.paste(255, tuple(np.rint(points).astype(int).ravel().tolist()))
        else:
            if np.abs(points - np.roll(points, 1, axis=0)).sum() > _LONGEST_OUTLINE:
                raise invalid_masks(f"A polygon of {outlines.name!r} is over {_LONGEST_OUTLINE:,} pixels long.")
            (encoded,) = coco_mask.frPyObjects([points.ravel().tolist()], size[1], size[0])
            picture.paste(255, mask=black_and_white(coco_mask.decode(encoded)))
    return picture


def _from_runs(runs: tuple[float, ...], size: Size) -> Image.Image:
    """Decode a run-length mask. pycocotools trusts its input, so `read_coco` has checked that the runs fill `size`."""
    width, height = size
    # Two empty runs change no pixel. They leave spare room in pycocotools' string buffer, which has six bytes for each
    # run and none for the terminator.
    encoded = coco_mask.frPyObjects({"size": [height, width], "counts": [0, 0, *runs]}, height, width)
    return black_and_white(coco_mask.decode(encoded))
