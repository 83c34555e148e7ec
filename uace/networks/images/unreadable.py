"""The reasons that an image is skipped, and the flags for assumptions made in decoding it."""

from enum import IntFlag, auto

from uace.limits import Limits

# Resizing the short side of a thinner strip would make a huge picture.
_MAX_ASPECT_RATIO = 200


class Unreadable(Exception):
    """An image cannot be used and is skipped. The message says why."""


class DecodingFlag(IntFlag):
    """Flags for what had to be assumed in decoding an image: its bit depth, or that an extra band can be dropped."""

    NONE = 0
    DIM = auto()
    """The image is 16-bit, `bit_depth` is not set, and all values fit in 14 bits."""
    BRIGHT = auto()
    """The image is 16-bit, `bit_depth` is not set, and some value needs more than 14 bits."""
    BAND_DROPPED = auto()


def check_size(width: int, height: int, limits: Limits) -> None:
    if width * height > limits.max_pixels:
        raise Unreadable(f"{width} × {height} is over {limits.max_pixels:,} pixels (UACE_MAX_PIXELS)")
    if max(width, height) > _MAX_ASPECT_RATIO * min(width, height):
        raise Unreadable(f"{width} × {height} is too long and thin")
