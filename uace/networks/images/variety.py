"""Choosing a few images on which a difference in resizing, cropping or colour would show."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from uace.inputs.archive import Member
from uace.limits import Limits
from uace.networks.images.decoding import picture_of, read_bytes, stored_size
from uace.networks.images.unreadable import Unreadable


def varied_pictures(members: Sequence[Member], count: int, limits: Limits) -> dict[int, Image.Image]:
    """Return up to `count` readable images by index: those of extreme shape and size, then evenly spaced ones."""
    sizes = {}
    for at, member in enumerate(members):
        with suppress(Unreadable):
            sizes[at] = stored_size(read_bytes(member))
    by_shape = sorted(sizes, key=lambda at: sizes[at][0] / sizes[at][1])
    by_area = sorted(sizes, key=lambda at: sizes[at][0] * sizes[at][1])
    extremes = by_shape[-1:] + by_shape[:1] + by_area[-1:] + by_area[:1]
    spaced = np.linspace(0, len(members) - 1, count).round().astype(int).tolist()

    pictures = {}
    for at in dict.fromkeys([*extremes, *spaced, *range(len(members))]):
        with suppress(Unreadable):
            pictures[at] = picture_of(members[at], limits)
        if len(pictures) == count:
            break
    return pictures
