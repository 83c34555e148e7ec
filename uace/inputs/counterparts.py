"""Finding each probe image's mask or edited copy by its name."""

import posixpath
from collections.abc import Sequence

from uace.errors import UaceError, quote_some
from uace.inputs.image_names import candidates


def possible_counterparts(images: Sequence[str], offered: Sequence[str]) -> list[list[int]]:
    """Return, for each image, the indices of the `offered` names that could match it, ignoring extensions.

    If nothing matches, a top folder that all offered names share is stripped, so that `masks/cat/1.png` is found for
    `images/cat/1.jpg`.
    """
    while True:
        stems = [posixpath.splitext(name)[0] for name in offered]
        by_name = candidates(images, offered)
        by_stem = candidates(images, stems)
        found = [exact or loose for exact, loose in zip(by_name, by_stem, strict=True)]
        if any(found) or len({name.partition("/")[:2] for name in offered}) != 1 or "/" not in offered[0]:
            return found
        offered = [name.partition("/")[2] for name in offered]


def counterparts(images: Sequence[str], offered: Sequence[str], part: str) -> list[int | None]:
    """Return the index of each image's match in `offered`, or None. Raise unless the matching is one to one."""
    found = possible_counterparts(images, offered)
    taken: dict[int, str] = {}
    for image, places in zip(images, found, strict=True):
        rivals = [taken[place] for place in places if place in taken]
        if rivals or len(places) > 1:
            detail = (
                f"{quote_some([*rivals, image])} and, in `{part}`, {quote_some([offered[at] for at in places])} "
                "do not pair off one to one. Keep one for each image, under the image's own folder and name."
            )
            raise UaceError("image_mismatch", detail, part)
        taken.update(dict.fromkeys(places, image))
    return [places[0] if places else None for places in found]
