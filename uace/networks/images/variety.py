"""Choosing a few images on which a difference in resizing, cropping, rotation or colour would show."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from uace.inputs.archive import Member
from uace.limits import Limits
from uace.networks.images.decoding import is_marked_as_turned, picture_of, read_bytes, stored_size
from uace.networks.images.unreadable import Unreadable


def varied_pictures(members: Sequence[Member], count: int, limits: Limits) -> dict[int, Image.Image]:
    """Return up to `count` readable images by index.

    First comes one that EXIF rotates, then those of extreme shape and size, then evenly spaced ones.
    """
    sizes = {}
    turned: list[int] = []
    for at, member in enumerate(members):
        with suppress(Unreadable):
            content = read_bytes(member)
            sizes[at] = stored_size(content)
            if not turned and is_marked_as_turned(content):
                turned.append(at)
    by_shape = sorted(sizes, key=lambda at: sizes[at][0] / sizes[at][1])
    by_area = sorted(sizes, key=lambda at: sizes[at][0] * sizes[at][1])
    extremes = by_shape[-1:] + by_shape[:1] + by_area[-1:] + by_area[:1]
    spaced = np.linspace(0, len(members) - 1, count).round().astype(int).tolist()

    pictures = {}
    for at in dict.fromkeys([*turned, *extremes, *spaced, *range(len(members))]):
        with suppress(Unreadable):
            pictures[at] = picture_of(members[at], limits)
        if len(pictures) == count:
            break
    return pictures
