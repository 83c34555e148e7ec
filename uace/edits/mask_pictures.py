"""Finding the object in a mask that is a picture."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from uace.inputs.archive import Member
from uace.inputs.masks import Mask
from uace.limits import Limits
from uace.networks.images.decoding import decode_as, read_bytes
from uace.networks.images.unreadable import Unreadable

_Colour = tuple[int, ...]

_MOST_COLOURS = 1024
_MASKS_SAMPLED = 16
# Pascal VOC and its followers give this value to outlines that are neither object nor background.
_VOID = 255
_MOST_CLASS_IDS = 64
# Compression moves a level by less than this.
_JPEG_NOISE = 40


@dataclass(frozen=True)
class TwoColourMask(Member):
    """A mask from a set that has two colours, neither of them black."""

    background: _Colour = ()


def with_background(masks: Sequence[Mask], limits: Limits) -> Sequence[Mask]:
    """Mark the background of masks that have two colours and no black. It is the colour of most of their borders.

    The whole set decides, since the object of one mask may cover its border, or be missing.
    """
    pictures = [mask for mask in masks if isinstance(mask, Member)]
    colours: set[_Colour] = set()
    on_borders: Counter[_Colour] = Counter()
    for mask in pictures[:: len(pictures) // _MASKS_SAMPLED + 1]:
        with suppress(Unreadable):  # The edit reports this, if it needs the mask.
            if (pixels := decode_as(_two_colours, read_bytes(mask), limits)) is None:
                return masks
            border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
            on_borders.update(map(tuple, border.tolist()))
            inside = pixels[(pixels != border[0]).any(axis=2)][:1]
            colours.update(on_borders, map(tuple, inside.tolist()))
    if len(colours) != 2:
        return masks
    ((background, count),) = on_borders.most_common(1)
    if 3 * count < 2 * on_borders.total():
        return masks
    return [TwoColourMask(**vars(mask), background=background) for mask in pictures]


def _two_colours(picture: Image.Image) -> np.ndarray | None:
    """Return the pixels, (H, W, 3), if there are at most two colours and nothing else shows which is the background."""
    if picture.mode not in ("L", "RGB", "RGBA") or _alpha(picture) is not None:
        return None
    in_colour = picture.convert("RGB")
    colours = in_colour.getcolors(2)
    return np.asarray(in_colour) if colours and all(colour != (0, 0, 0) for _, colour in colours) else None


def object_in(picture: Image.Image, value: int | str | None, background: _Colour | None) -> Image.Image:
    """Select the object: the pixels with this `value`, else the opaque ones, else all but the background."""
    if picture.format == "JPEG":
        if value is not None:
            raise Unreadable(
                "it is a JPEG, which does not keep the exact pixel values that `object` needs; export it as PNG"
            )
        if (bright := _bright_half(picture)) is None:
            raise Unreadable("it is a JPEG that is not just a bright object on black; export it as PNG")
        return bright
    if value is not None:
        values = _values(picture)
        if values.ndim == 3:
            raise Unreadable(
                "it is in colour, so `object` cannot select a pixel value; save it in grey or with a palette"
            )
        return black_and_white(values == value)
    if (alpha := _alpha(picture)) is not None:
        return black_and_white(alpha)
    if background:
        return black_and_white((np.asarray(picture.convert("RGB")) != background).any(axis=2))

    values = _values(picture.convert("RGB") if picture.mode == "P" and _is_renumbered(picture) else picture)
    levels = values.max(axis=2) if values.ndim == 3 else values
    if levels.all() and (values != values[0, 0]).any():
        raise Unreadable("it has several values but no zero, as a trimap has; give the object's value as `object`")
    used = set(np.unique(levels).tolist()) - {0}
    # A mask that was once a JPEG has levels just above black and just below white.
    if {1, 254} <= used and max(used) <= 255 and (bright := _bright_half(picture)):
        return bright
    if values.ndim == 2 and _VOID in used and 0 < max(used - {_VOID}, default=0) < _MOST_CLASS_IDS:
        return black_and_white(np.where(levels == _VOID, 0, levels))
    return black_and_white(levels)


def _bright_half(picture: Image.Image) -> Image.Image | None:
    """Threshold a noisy mask halfway to its object's level. Return None unless it has just that level and black."""
    grey = np.asarray(picture.convert("L"))
    if not grey.any():
        return black_and_white(grey)
    level = np.median(grey[grey > grey.max() // 2])
    # Edges and noise have levels in between too, but only a third class fills a whole patch with them.
    is_other = (grey > 0.15 * level) & (np.abs(grey - level) > 0.15 * level)
    if level < _JPEG_NOISE or black_and_white(is_other).filter(ImageFilter.MinFilter(5)).getbbox():
        return None
    return black_and_white(grey > level / 2)


def _alpha(picture: Image.Image) -> np.ndarray | None:
    """Return the alpha channel, if any pixel is fully transparent."""
    if picture.has_transparency_data and not (alpha := np.asarray(picture.convert("RGBA"))[..., 3]).all():
        return alpha
    return None


def _values(picture: Image.Image) -> np.ndarray:
    """Return a mask image's grey levels or palette indices, (H, W), or its colours, (H, W, 3), if it is in colour."""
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


def black_and_white(values: np.ndarray) -> Image.Image:
    return Image.fromarray((values != 0).astype(np.uint8) * 255)
