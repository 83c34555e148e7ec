"""Small copies of probe images, for the HTML report and for labelling."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count
from PIL import Image

from uace.inputs.archive import Archive, Member
from uace.limits import Limits
from uace.networks.cache import Cache
from uace.networks.images.decoding import small_picture_of

SIDE = 176
_MOST_BYTES = 12_000


def jpeg(image: Image.Image, side: int, quality: int) -> bytes:
    small, packed = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(packed, "JPEG", quality=quality, optimize=True, comment=b"")
    return packed.getvalue()


def make_thumbnails(dataset: Archive, pixels: Mapping[str, bytes], cache: Cache, limits: Limits) -> dict[str, bytes]:
    """Return a JPEG thumbnail of each wanted image, by name, unless it cannot be made small enough.

    `pixels` has the digest of each picture that is wanted, by name.
    """

    def make(member: Member) -> bytes:
        image = small_picture_of(member, SIDE, limits)
        attempts = (jpeg(image, SIDE, quality) for quality in (70, 40, 10))
        return next((content for content in attempts if len(content) <= _MOST_BYTES), b"")

    names = list(pixels)
    cached = cache.lookup("thumbnails", SIDE, list(pixels.values()))
    if missing := np.flatnonzero(~cached.known).tolist():
        with ThreadPoolExecutor(min(8, cpu_count())) as pool:
            by_name = {member.name: member for member in dataset.images}
            made = list(pool.map(make, [by_name[names[row]] for row in missing]))
        cached.add(missing, {"jpeg": np.array(made, f"S{_MOST_BYTES}")})
        cached.save()
    return {name: bytes(content) for name, content in zip(names, cached.arrays.get("jpeg", ()), strict=True) if content}
