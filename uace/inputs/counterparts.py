"""Finding each probe image's mask or edited copy by its name."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from uace.errors import UaceError, quote_some
from uace.inputs.image_names import candidates

# The last word of a name, with any number after it: `_mask`, `-Segmentation`, `_mask_1`.
_SUFFIX = re.compile(r"(?<=[^/])[ _.-][^\W\d_]+([ _-]?\d+)?$")


def without_suffix(stem: str) -> str:
    return _SUFFIX.sub("", stem)


def possible_counterparts(images: Sequence[str], offered: Sequence[str]) -> list[list[int]]:
    """Return, for each image, the indices of the `offered` names that could match it, ignoring extensions.

    If no image has a match, the offered names are tried without the folders that they all share, and then without a
    suffix. So `masks/cat/1_mask.png` is found for `images/cat/1.jpg`.
    """
    return _possible_counterparts(tuple(images), tuple(offered))


@lru_cache(4)  # All of a job's edits that use masks ask the same question.
def _possible_counterparts(images: tuple[str, ...], offered: tuple[str, ...]) -> list[list[int]]:
    found: list[list[int]] = []
    for words in range(3):
        for own, names in _without_shared_folders(images, offered):
            stems = [posixpath.splitext(name)[0] for name in names]
            for _ in range(words):
                stems = list(map(without_suffix, stems))
            by_name = candidates(own, names)
            found = [exact or loose for exact, loose in zip(by_name, candidates(own, stems), strict=True)]
            if any(found):
                return found
    return found


def _without_shared_folders(
    images: Sequence[str], offered: Sequence[str]
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Yield both lists of names as they are, and then with ever fewer of the folders that say nothing."""
    yield images, offered
    names = offered
    while len({name.partition("/")[:2] for name in names}) == 1 and "/" in names[0]:
        names = [name.partition("/")[2] for name in names]
        yield images, names
    # `cat/images/1.jpg` beside `cat/masks/1.png`.
    if (own := _without_parent(images)) and (names := _without_parent(offered)):
        yield own, names


def _without_parent(names: Sequence[str]) -> list[str]:
    """Drop the folder that holds each file, if it has the same name for all. Otherwise return no names."""
    paths = [name.split("/") for name in names]
    if len({tuple(path[-2:-1]) for path in paths}) > 1:
        return []
    return ["/".join([*path[:-2], path[-1]]) for path in paths]


def counterparts(images: Sequence[str], offered: Sequence[str], part: str) -> list[int | None]:
    """Return the index of each image's match in `offered`, or None. Raise unless the matching is one to one."""
    found = possible_counterparts(images, offered)
    taken: dict[int, str] = {}
    for image, places in zip(images, found, strict=True):
        rivals = [taken[place] for place in places if place in taken]
        if rivals or len(places) > 1:
            detail = (
                f"The images {quote_some([*rivals, image])} cannot be matched one to one with "
                f"{quote_some([offered[at] for at in places])} in `{part}`. Keep one for each image, under the "
                "image's own folder and name."
            )
            raise UaceError("image_mismatch", detail, part)
        taken.update(dict.fromkeys(places, image))
    return [places[0] if places else None for places in found]
