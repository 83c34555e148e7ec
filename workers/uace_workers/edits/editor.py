"""What every kind of edit gets, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from uace_service.formats.archive import Member
from uace_service.formats.masks import Mask
from uace_service.formats.materials import invalid_materials
from uace_service.settings import Settings
from uace_workers.cache import digest
from uace_workers.edits.lens import Input, Lens, Prepare
from uace_workers.edits.object_masks import ObjectMask, draw_mask
from uace_workers.images.decoding import decode, orientation, read_bytes
from uace_workers.images.unreadable import Unreadable


class Subject:
    """One probe image, decoded and resized once for all edits."""

    def __init__(self, member: Member, seed: bytes, prepare: Prepare, lens: Lens | None, settings: Settings) -> None:
        self._name, self._content = member.name, read_bytes(member)
        self._seed, self._lens, self._settings = seed, lens, settings
        self._masks: dict[tuple[str, int | str | None], ObjectMask] = {}
        self.prepare = prepare
        self.bit_depth = member.bit_depth
        self.picture = decode(self._content, settings, member.bit_depth)
        self.original = prepare(self.picture)

    @property
    def lens(self) -> Lens:
        assert self._lens, "Only `pairs` runs without one."
        return self._lens

    @cached_property
    def view(self) -> Image.Image:
        """The image as the model sees it, in RGB."""
        return self.lens.view(self.original)

    @cached_property
    def unpadded(self) -> Image.Image:
        """A mask of the view that is black where the preprocessing added padding."""
        return self.lens.unpadded(self.picture.size) or Image.new("L", self.view.size, 255)

    def with_view(self, edited: Image.Image) -> Input:
        return self.lens.with_view(self.original, self.view, edited)

    def random(self, purpose: bytes) -> np.random.Generator:
        """Return a generator that depends on the job's seed, the image's pixels and the purpose alone."""
        return np.random.default_rng(int.from_bytes(digest(self._seed + purpose)))

    def object_mask(self, mask: Mask, category: int | str | None) -> ObjectMask:
        """Return where the object is in the view."""
        if (key := (mask.name, category)) not in self._masks:
            drawn = draw_mask(mask, category, self._name, self.picture.size, orientation(self._content), self._settings)
            self._masks[key] = ObjectMask(self.lens.coverage(drawn.picture), drawn.orientation_assumed)
        return self._masks[key]


@dataclass(frozen=True)
class Variants:
    """The network's inputs for one image under one edit."""

    after: Input
    before: Input | None = None
    """What `after` is compared with, if that is not the unedited image."""
    control: Input | None = None
    weak_control: bool = False
    """Whether the control repeats much of the edit."""
    orientation_assumed: bool = False


@dataclass(frozen=True)
class Editor:
    apply: Callable[[Subject, Mask | None], Variants | None]
    """Edits an image, given its mask or edited copy. It returns None if there is nothing to edit."""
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
    member: Member, settings: Settings, decoder: Callable[[bytes, Settings], Image.Image] = decode
) -> Image.Image:
    try:
        return decoder(read_bytes(member), settings)
    except Unreadable as reason:
        raise unreadable_material(member.name, reason) from reason
