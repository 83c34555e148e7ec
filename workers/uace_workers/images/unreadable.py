"""Why an image cannot be used, or is used with a doubt."""

from enum import IntFlag, auto

from uace_service.settings import Settings

# Resizing the short side of a thinner strip would make a huge picture.
_MAX_ASPECT_RATIO = 200


class Unreadable(Exception):
    """An image cannot be used and is skipped. The message says why."""


class Trait(IntFlag):
    """What decoding had to assume."""

    NONE = 0
    DIM = auto()
    """It has 16 bits of unstated depth, and no value needs more than 14."""
    BRIGHT = auto()
    """It has 16 bits of unstated depth, and needs more than 14."""
    BAND_DROPPED = auto()
    BAND_BLENDED = auto()


def check_size(width: int, height: int, settings: Settings) -> None:
    if width * height > settings.max_pixels:
        raise Unreadable(f"{width} × {height} is over {settings.max_pixels:,} pixels (UACE_MAX_PIXELS)")
    if max(width, height) > _MAX_ASPECT_RATIO * min(width, height):
        raise Unreadable(f"{width} × {height} is too thin a strip")
