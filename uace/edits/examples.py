"""A few before-and-after example images for each edit, which show a reader what the edit did."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from uace.edits.editor import EditableImage, material_picture
from uace.edits.images import EditableImages
from uace.edits.plans import EditPlan
from uace.inputs.archive import Member
from uace.limits import Limits
from uace.networks.cache import Cache
from uace.networks.images.decoding import small_picture_of
from uace.networks.images.thumbnails import jpeg
from uace.stats.columns import Indices

COUNT = 4
SIDE = 160
# The size limit of one JPEG. At this side and quality, even pure noise takes only about half of it.
MOST_BYTES = 48_000
QUALITY = 80


@dataclass(frozen=True)
class Example:
    """One image as the model saw it before an edit, after it and under any control, as JPEGs."""

    image: str
    before: bytes
    after: bytes
    control: bytes | None


def make_examples(
    plan: EditPlan,
    rows: Indices,
    editable: EditableImages,
    image_at: Callable[[int], EditableImage],
    cache: Cache,
    limits: Limits,
) -> list[Example]:
    """Return examples from among `rows`. The seed chooses them, and all edits show the same images where they can."""
    chosen = sorted(rows.tolist(), key=editable.seeds.__getitem__)[:COUNT]
    cached = cache.lookup("edit_examples", plan.identity and [plan.identity, SIDE], [plan.keys[row] for row in chosen])
    for place in np.flatnonzero(~cached.known).tolist():
        pictures = _pictures(plan, chosen[place], image_at(chosen[place]), editable, limits)
        files = [jpeg(picture, SIDE, QUALITY) for picture in pictures]
        cached.add([place], {"jpegs": np.array([files], f"S{MOST_BYTES}")})
    cached.save()
    return [
        Example(editable.images[row].name, bytes(before), bytes(after), bytes(control[0]) if control else None)
        for row, (before, after, *control) in zip(chosen, cached.arrays.get("jpegs", ()), strict=True)
    ]


def _pictures(
    plan: EditPlan, row: int, image: EditableImage, editable: EditableImages, limits: Limits
) -> list[Image.Image]:
    if not editable.converter:  # This preprocessing cannot be inverted, so show the whole original and its edited copy.
        copy = plan.counterparts[row]
        assert isinstance(copy, Member)
        return [small_picture_of(image.member, SIDE, limits), material_picture(copy, limits)]
    variants = plan.apply(image, row)
    assert variants
    before = image.original if variants.before is None else variants.before
    return [editable.converter.view(given) for given in (before, variants.after, variants.control) if given is not None]
