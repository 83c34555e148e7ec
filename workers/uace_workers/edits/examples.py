"""A few images for each edit, before and after, by which a reader sees at once what was done."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from uace.stats.columns import Indices
from uace_service.formats.archive import Member
from uace_service.settings import Settings
from uace_workers.cache import Cache
from uace_workers.edits.editor import Subject, material_picture
from uace_workers.edits.plans import Plan
from uace_workers.edits.subjects import Subjects
from uace_workers.images.thumbnails import jpeg

COUNT = 4
SIDE = 160
# At this side and quality, pure noise takes about half of it.
_MOST_BYTES = 48_000
_QUALITY = 80


@dataclass(frozen=True)
class Example:
    """JPEGs of what the model saw."""

    image: str
    before: bytes
    after: bytes
    control: bytes | None


def make_examples(
    plan: Plan,
    rows: Indices,
    subjects: Subjects,
    subject_at: Callable[[int], Subject],
    cache: Cache,
    settings: Settings,
) -> list[Example]:
    """Return examples from among `rows`. The seed chooses them, and all edits show the same images where they can."""
    chosen = sorted(rows.tolist(), key=subjects.seeds.__getitem__)[:COUNT]
    shelf = cache.shelf("edit_examples", plan.identity and [plan.identity, SIDE], [plan.keys[row] for row in chosen])
    for place in np.flatnonzero(~shelf.known).tolist():
        pictures = _pictures(plan, chosen[place], subject_at(chosen[place]), subjects, settings)
        files = [jpeg(picture, SIDE, _QUALITY) for picture in pictures]
        shelf.add([place], {"jpegs": np.array([files], f"S{_MOST_BYTES}")})
    shelf.save()
    return [
        Example(subjects.images[row].name, bytes(before), bytes(after), bytes(control[0]) if control else None)
        for row, (before, after, *control) in zip(chosen, shelf.arrays.get("jpegs", ()), strict=True)
    ]


def _pictures(plan: Plan, row: int, subject: Subject, subjects: Subjects, settings: Settings) -> list[Image.Image]:
    if not subjects.lens:  # The view of a pair cannot be recovered, so the two images are shown whole.
        copy = plan.counterparts[row]
        assert isinstance(copy, Member)
        return [subject.picture, material_picture(copy, settings)]
    variants = plan.apply(subject, row)
    assert variants
    before = subject.original if variants.before is None else variants.before
    return [subjects.lens.view(given) for given in (before, variants.after, variants.control) if given is not None]
