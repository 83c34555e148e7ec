"""The interface of an edit: an `Editor` takes an `EditableImage` and returns `Variants`.

To add a kind of edit:

1. Add its name to `EditKind` in `uace/contract/edits.py`, its options to `_KEYS`, and any `strength` to `_STRENGTHS`.
2. If it needs only the view, write a function `(image, edit) -> Image` in `filters.py`. If it needs materials, masks
   or a control, write a function `(edit, materials, limits) -> Editor`, as in `layers.py` and `objects.py`.
3. Add a line to `EDITORS` in `registry.py`, wrapping a filter in `filtering`. If the filter moves pixels, as `flip`
   does, pass `keep_padding=False`.

Results are cached. So take random numbers only from `image.random`, put a digest of any shared materials in
`Editor.materials`, and raise `plans.VERSION` when you change the pixels that an existing edit produces.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from uace.edits.object_masks import AnyMask, ObjectMask, draw_mask
from uace.edits.views import Input, Prepare, Size, ViewConverter
from uace.inputs.archive import Member
from uace.inputs.materials import invalid_materials
from uace.limits import Limits
from uace.networks.cache import digest
from uace.networks.images.decoding import as_stored, decode, orientation, read_bytes, stored_shape
from uace.networks.images.unreadable import Unreadable
from uace.networks.subject_masks import SubjectMask


class EditableImage:
    """One probe image, as the model gets it."""

    def __init__(
        self,
        member: Member,
        original: Input,
        *,
        size: Size,
        turn: int,
        seed: bytes,
        prepare: Prepare,
        open_donor: Callable[[Member], "EditableImage"],
        converter: ViewConverter | None,
        limits: Limits,
    ) -> None:
        """`original` is the model's input, and `size` is that of the upright picture.

        `turn` is the EXIF orientation that `prepare` undoes, so that masks can follow. It is 1 for most models.
        """
        self.member = member
        self.original = original
        self.prepare = prepare
        self._size = size
        self._turn = turn
        self._seed = seed
        self._open_donor = open_donor
        self._converter = converter
        self._limits = limits
        self._masks: dict[tuple[str, int | str | None], ObjectMask] = {}
        self._donors: dict[str, EditableImage] = {}

    @property
    def converter(self) -> ViewConverter:
        assert self._converter, "Only an edit of the kind `pairs` can run without one."
        return self._converter

    @cached_property
    def view(self) -> Image.Image:
        """The image as the model sees it, in RGB."""
        return self.converter.view(self.original)

    @cached_property
    def unpadded(self) -> Image.Image:
        """A mask of the model's input image that is black where the preprocessing added padding."""
        return self.converter.unpadded(stored_shape(self._size, self._turn)) or Image.new("L", self.view.size, 255)

    def with_view(self, edited: Image.Image) -> Input:
        return self.converter.with_view(self.original, self.view, edited)

    def donor(self, member: Member) -> "EditableImage":
        """Open another probe image, once for all of this image's swaps."""
        if member.name not in self._donors:
            self._donors[member.name] = self._open_donor(member)
        return self._donors[member.name]

    def random(self, purpose: bytes) -> np.random.Generator:
        """Return a random generator that depends only on the job's seed, the image's pixels and `purpose`."""
        return np.random.default_rng(int.from_bytes(digest(self._seed + purpose)))

    def object_mask(self, mask: AnyMask, category: int | str | None) -> ObjectMask:
        """Return the object's mask, resized and cropped as the model's input is."""
        if (key := (mask.name, category)) not in self._masks:
            if isinstance(mask, SubjectMask):  # It is coarse, so a large image's need not be drawn at full size.
                size = self.converter.smaller_size(stored_shape(self._size, self._turn))
                drawn = ObjectMask(mask.picture(stored_shape(size, self._turn)), orientation_assumed=False)
            else:
                turn = orientation(read_bytes(self.member))
                drawn = draw_mask(mask, category, self.member.name, self._size, turn, self._limits)
            coverage = self.converter.coverage(as_stored(drawn.picture, self._turn))
            self._masks[key] = ObjectMask(coverage, drawn.orientation_assumed)
        return self._masks[key]


@dataclass(frozen=True)
class Variants:
    """The network's inputs for one image under one edit."""

    after: Input
    before: Input | None = None
    """What `after` is compared with, if that is not the unedited image."""
    control: Input | None = None
    weak_control: bool = False
    """Whether the control is so similar to the edit that comparing the two says little."""
    orientation_assumed: bool = False


@dataclass(frozen=True)
class Editor:
    apply: Callable[[EditableImage, Any], Variants | None]
    """Edits an image, given its mask, its edited copy or its donors. It returns None if there is nothing to edit."""
    materials: bytes = b""
    """A digest of the materials that all images share."""


def unreadable_material(name: str, reason: object) -> Exception:
    return invalid_materials(f"{name!r} in `materials` cannot be used: {reason}. Repair or remove it.")


def material_digest(member: Member) -> bytes:
    try:
        return digest(read_bytes(member))
    except Unreadable as reason:
        raise unreadable_material(member.name, reason) from reason


def material_picture(
    member: Member, limits: Limits, decoder: Callable[[bytes, Limits], Image.Image] = decode
) -> Image.Image:
    try:
        return decoder(read_bytes(member), limits)
    except Unreadable as reason:
        raise unreadable_material(member.name, reason) from reason
