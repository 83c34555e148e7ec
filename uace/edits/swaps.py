"""The edit `swap`, which gives an image one part of a donor image.

Each image is edited twice: with a donor of its own class, and with a donor of another class. Pasting damages both
versions alike, so their difference shows only what the model reads of the class in that part.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter

from uace.contract.edits import Edit
from uace.edits.editor import EditableImage, Editor, Variants
from uace.edits.filters import to_picture
from uace.edits.object_masks import AnyMask, grown, mask_digest
from uace.inputs.archive import Member
from uace.inputs.materials import Materials
from uace.limits import Limits

# These two are shares of the shorter side.
_EDGE_WIDTH = 24 / 224
_SOFTNESS = 2 / 224
_LIGHTING_CELLS = 4
# Texture is what lies above this frequency, in cycles a pixel.
_FINE = 1 / 8
_BANDS_A_CYCLE = 64
# Amplifying more than this would turn a blurred image's rounding errors into a pattern.
_MOST_GAIN = 20


@dataclass(frozen=True)
class Donor:
    member: Member
    pixels: bytes
    """The digest of its pixels."""


@dataclass(frozen=True)
class Swap:
    """What one image's swap needs."""

    donors: tuple[Donor, Donor]
    """The donor of the image's own class, and that of another."""
    masks: tuple[AnyMask, ...]
    """For the background: the subject of the image, and of each donor."""

    @classmethod
    def of(
        cls, image: str, edit: Edit, donors: Mapping[str, tuple[Donor, Donor]], subjects: Mapping[str, AnyMask]
    ) -> Self | None:
        """Return the image's swap, or None if it lacks donors or masks."""
        if image not in donors:
            return None
        masked = [image, *(donor.member.name for donor in donors[image])] if edit.needs_masks else []
        if not all(name in subjects for name in masked):
            return None
        return cls(donors[image], tuple(subjects[name] for name in masked))

    def digest(self) -> bytes:
        return b"".join([*(donor.pixels for donor in self.donors), *map(mask_digest, self.masks)])


def swap(edit: Edit, materials: Materials, limits: Limits) -> Editor:
    def apply(image: EditableImage, found: Swap) -> Variants:
        # Padding is neither swapped nor taken for an edge.
        box = image.unpadded.getbbox()
        host = image.view.crop(box)
        versions = []
        for at, entry in enumerate(found.donors, 1):
            donor = image.donor(entry.member)
            donor_box = donor.unpadded.getbbox()
            given = donor.view.crop(donor_box).resize(host.size)
            if edit.part == "background":
                ours = image.object_mask(found.masks[0], None).picture.crop(box)
                theirs = donor.object_mask(found.masks[at], None).picture.crop(donor_box).resize(host.size)
                swapped = _background(host, given, subjects=ImageChops.lighter(ours, theirs))
            else:
                swapped = _PARTS[edit.part](host, given)
            view = image.view.copy()
            view.paste(swapped, box)
            versions.append(image.with_view(view))
        return Variants(before=versions[0], after=versions[1])

    return Editor(apply)


def _background(host: Image.Image, donor: Image.Image, subjects: Image.Image) -> Image.Image:
    kept = grown(subjects).filter(ImageFilter.GaussianBlur(_SOFTNESS * min(host.size)))
    return Image.composite(host, donor, kept)


def _edges(host: Image.Image, donor: Image.Image) -> Image.Image:
    width = max(1, round(_EDGE_WIDTH * min(host.size)))
    swapped = np.array(donor)
    swapped[width:-width, width:-width] = np.asarray(host)[width:-width, width:-width]
    return Image.fromarray(swapped)


def _lighting(host: Image.Image, donor: Image.Image) -> Image.Image:
    def light(picture: Image.Image) -> NDArray[np.float32]:
        coarse = picture.resize((_LIGHTING_CELLS, _LIGHTING_CELLS), Image.Resampling.BOX)
        return np.asarray(coarse.resize(picture.size, Image.Resampling.BICUBIC), np.float32)

    return to_picture(np.asarray(host) - light(host) + light(donor))


def _texture(host: Image.Image, donor: Image.Image) -> Image.Image:
    """Give each band of fine detail the donor's power. Unlike the FFT, the DCT sees no step at the image's border."""
    from scipy.fft import dctn, idctn

    ours, theirs = (dctn(np.asarray(one, np.float32), axes=(0, 1), norm="ortho") for one in (host, donor))
    frequency = np.hypot(np.arange(host.height)[:, None] / host.height, np.arange(host.width) / host.width) / 2
    bands = (frequency * _BANDS_A_CYCLE).astype(np.intp)
    our_power, their_power = (np.bincount(bands.ravel(), np.sum(one**2, axis=2).ravel()) for one in (ours, theirs))
    gain = np.minimum(np.sqrt((their_power + 1) / (our_power + 1)), _MOST_GAIN)
    gain[: int(_FINE * _BANDS_A_CYCLE)] = 1
    return to_picture(idctn(ours * gain[bands, None].astype(np.float32), axes=(0, 1), norm="ortho"))


_PARTS: dict[str | None, Callable[[Image.Image, Image.Image], Image.Image]] = {
    "edges": _edges,
    "lighting": _lighting,
    "texture": _texture,
}
