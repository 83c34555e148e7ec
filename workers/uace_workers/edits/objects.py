"""`background` and `erase`: replacing all but the object, or the object alone."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageOps

from uace.contract.edits import Edit
from uace_service.formats.masks import Mask
from uace_service.formats.materials import Materials
from uace_service.settings import Settings
from uace_workers.cache import digest
from uace_workers.edits.editor import Editor, Subject, Variants, material_digest, material_picture
from uace_workers.edits.lens import Input, Size

_SCENES_KEPT = 32
# A control that covers more of the object than this erases much of what the edit does.
_MOST_OVERLAP = 0.25


class _Scenes:
    """A folder of backgrounds, in an order that their content alone decides."""

    def __init__(self, folder: str, materials: Materials, settings: Settings) -> None:
        by_content = {material_digest(member): member for member in materials.folder(folder).values()}
        self._members, self._settings = [by_content[key] for key in sorted(by_content)], settings
        self.digest = digest(b"".join(sorted(by_content)))
        self._fitted = lru_cache(_SCENES_KEPT)(self._fit)

    def _fit(self, place: int, size: Size) -> Image.Image:
        return ImageOps.fit(material_picture(self._members[place], self._settings), size)

    def behind(self, subject: Subject, surroundings: Image.Image) -> Input:
        place = int(subject.random(self.digest).integers(len(self._members)))
        return subject.with_view(Image.composite(self._fitted(place, subject.view.size), subject.view, surroundings))


class _Plain:
    digest = b""

    def __init__(self, colour: str) -> None:
        self._colour = colour

    def behind(self, subject: Subject, surroundings: Image.Image) -> Input:
        plain = Image.new("RGB", subject.view.size, self._colour)
        return subject.with_view(Image.composite(plain, subject.view, surroundings))


def background(edit: Edit, materials: Materials, settings: Settings) -> Editor:
    scenes = _Scenes(edit.folder, materials, settings) if edit.folder else _Plain(edit.colour or "grey")
    others = _Scenes(edit.against, materials, settings) if edit.against else None

    def apply(subject: Subject, mask: Mask | None) -> Variants | None:
        assert mask
        found = subject.object_mask(mask, edit.object)
        if not found.picture.getbbox():
            return None
        surroundings = ImageChops.subtract(subject.unpadded, found.picture)
        before = others.behind(subject, surroundings) if others else None
        return Variants(scenes.behind(subject, surroundings), before, orientation_assumed=found.orientation_assumed)

    return Editor(apply, scenes.digest + (others.digest if others else b""))


def erase(edit: Edit, materials: Materials, settings: Settings) -> Editor:
    def apply(subject: Subject, mask: Mask | None) -> Variants | None:
        assert mask
        found, room = subject.object_mask(mask, edit.object), subject.unpadded.getbbox()
        if not room or not (shape := np.asarray(found.picture.crop(room))).any():
            return None
        moved, elsewhere = _moved(shape, subject.random(b"elsewhere")), Image.new("L", subject.view.size)
        elsewhere.paste(Image.fromarray(moved), room)
        overlap = np.minimum(shape, moved).sum() / shape.sum()
        fill = Image.new("RGB", subject.view.size, edit.colour or "grey")
        after, control = (
            subject.with_view(Image.composite(fill, subject.view, at)) for at in (found.picture, elsewhere)
        )
        return Variants(after, None, control, bool(overlap > _MOST_OVERLAP), found.orientation_assumed)

    return Editor(apply)


def _moved(shape: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
    """Shift the shape to where it overlaps itself least. It wraps round the edges only if that lessens the overlap."""
    covered = shape > 0
    # The circular autocorrelation counts the overlapping pixels for every shift at once.
    overlaps = np.rint(np.fft.irfft2(np.abs(np.fft.rfft2(covered)) ** 2, covered.shape))
    least = overlaps == overlaps.min()
    whole = least & _stays_whole(covered.max(axis=1))[:, None] & _stays_whole(covered.max(axis=0))
    shifts = np.argwhere(whole if whole.any() else least)
    return np.roll(shape, shifts[random.integers(len(shifts))], axis=(0, 1))


def _stays_whole(covered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return, for each circular shift along one axis, whether the covered span is not cut by the edge."""
    first, last = np.flatnonzero(covered)[[0, -1]]
    shifts = np.arange(len(covered))
    return (last + shifts < len(covered)) | (first + shifts >= len(covered))
