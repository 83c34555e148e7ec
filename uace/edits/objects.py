"""The edits `background`, which replaces everything but the masked object, and `erase` and `cover`, which hide it."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageOps, ImageStat

from uace.contract.edits import Edit
from uace.edits.editor import EditableImage, Editor, Variants, material_digest, material_picture
from uace.edits.object_masks import AnyMask, grown
from uace.edits.views import Input, Size
from uace.inputs.materials import Materials
from uace.limits import Limits
from uace.networks.cache import digest

_SCENES_KEPT = 32
# The control is weak if it covers more than this share of the object, since it then erases the object too.
_MOST_OVERLAP = 0.25


class _Scenes:
    """A folder of background images, sorted by content so that their file names do not affect the result."""

    def __init__(self, folder: str, materials: Materials, limits: Limits) -> None:
        by_content = {material_digest(member): member for member in materials.folder(folder).values()}
        self._members = [by_content[key] for key in sorted(by_content)]
        self._limits = limits
        self.digest = digest(b"".join(sorted(by_content)))
        self._fitted = lru_cache(_SCENES_KEPT)(self._fit)

    def _fit(self, place: int, size: Size) -> Image.Image:
        return ImageOps.fit(material_picture(self._members[place], self._limits), size)

    def behind(self, image: EditableImage, surroundings: Image.Image) -> Input:
        place = int(image.random(self.digest).integers(len(self._members)))
        return image.with_view(Image.composite(self._fitted(place, image.view.size), image.view, surroundings))


class _Plain:
    digest = b""

    def __init__(self, colour: str) -> None:
        self._colour = colour

    def behind(self, image: EditableImage, surroundings: Image.Image) -> Input:
        plain = Image.new("RGB", image.view.size, self._colour)
        return image.with_view(Image.composite(plain, image.view, surroundings))


def background(edit: Edit, materials: Materials, limits: Limits) -> Editor:
    scenes = _Scenes(edit.folder, materials, limits) if edit.folder else _Plain(edit.colour or "grey")
    others = _Scenes(edit.against, materials, limits) if edit.against else None

    def apply(image: EditableImage, mask: AnyMask | None) -> Variants | None:
        assert mask
        found = image.object_mask(mask, edit.object)
        if not found.picture.getbbox():
            return None
        surroundings = ImageChops.subtract(image.unpadded, found.picture)
        before = others.behind(image, surroundings) if others else None
        return Variants(scenes.behind(image, surroundings), before, orientation_assumed=found.orientation_assumed)

    return Editor(apply, scenes.digest + (others.digest if others else b""))


def erase(edit: Edit, materials: Materials, limits: Limits) -> Editor:
    def apply(image: EditableImage, mask: AnyMask | None) -> Variants | None:
        assert mask
        found = image.object_mask(mask, edit.object)
        room = image.unpadded.getbbox()
        if not room or not (shape := np.asarray(found.picture.crop(room))).any():
            return None
        moved = _moved(shape, image.random(b"elsewhere"))
        elsewhere = Image.new("L", image.view.size)
        elsewhere.paste(Image.fromarray(moved), room)
        overlap = np.minimum(shape, moved).sum() / shape.sum()
        fill = Image.new("RGB", image.view.size, edit.colour or "grey")
        after, control = (image.with_view(Image.composite(fill, image.view, at)) for at in (found.picture, elsewhere))
        return Variants(after, None, control, bool(overlap > _MOST_OVERLAP), found.orientation_assumed)

    return Editor(apply)


def cover(edit: Edit, materials: Materials, limits: Limits) -> Editor:
    def apply(image: EditableImage, mask: AnyMask | None) -> Variants | None:
        view = image.view
        covered = Image.new("L", view.size)
        if mask:
            _draw_hull(covered, grown(image.object_mask(mask, None).picture))
        else:
            left, top, right, bottom = (round(at * side) for at, side in zip(edit.box, 2 * view.size, strict=True))
            covered.paste(255, (left, top, right, bottom))
        # The view's mean would give away the colour of a hidden subject.
        usual = "grey" if mask else tuple(map(round, ImageStat.Stat(view, image.unpadded).mean))
        fill = Image.new("RGB", view.size, edit.colour or usual)
        inside = Image.fromarray((np.asarray(image.unpadded) == 255) & (np.asarray(covered) > 0))
        return Variants(image.with_view(Image.composite(fill, view, inside)))

    return Editor(apply)


def _draw_hull(canvas: Image.Image, mask: Image.Image) -> None:
    """Fill the mask's convex hull. The mask itself would leave the subject's outline for the model to see."""
    from scipy.spatial import ConvexHull

    if len(points := np.argwhere(np.asarray(mask))[:, ::-1]) > 2:
        corners = points[ConvexHull(points, qhull_options="QJ").vertices]
        ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), fill=255)


def _moved(shape: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
    """Shift the shape to where it overlaps the original least. It wraps round the edges only if that overlaps less."""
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
