"""Matching the names that different inputs give to the same image."""

import posixpath
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from uace.errors import UaceError, quote_some, suggest
from uace.names import LONGEST_PATH, tidy

MOST_FOLDERS = 100
IMAGE_SUFFIXES = (
    *(".apng", ".avif", ".bmp", ".dcm", ".dicom", ".gif", ".heic", ".heif", ".hif", ".ima", ".j2k", ".jfif", ".jp2"),
    *(
        ".jpe",
        ".jpeg",
        ".jpf",
        ".jpg",
        ".jpx",
        ".mpo",
        ".pbm",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ),
    # These cannot be decoded. They are listed so that they count as unreadable images, not as stray files.
    *(".dds", ".jxl", ".pcx", ".qoi", ".ras", ".sgi", ".tga"),
)


def normalise(name: str) -> str:
    """Normalise a path from any operating system. The result is only an identifier, and is never opened."""
    printable = tidy(name).encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return "/".join(step for step in printable.replace("\\", "/").split("/") if step not in ("", "."))


def checked_path(name: str, part: str) -> str:
    """Normalise a path that `part` gives to a file. Raise if it is too long or too deep."""
    if len(name) > LONGEST_PATH:
        problem = f"of more than {LONGEST_PATH:,} characters"
    elif (path := normalise(name)).count("/") > MOST_FOLDERS:
        problem = f"that is more than {MOST_FOLDERS} folders deep"
    else:
        return path
    raise UaceError(f"invalid_{part}", f"The `{part}` part has a path {problem}: {name[:60]!r}…. Shorten it.", part)


def is_file_name(text: str) -> bool:
    return text.strip().casefold().endswith(IMAGE_SUFFIXES)


@lru_cache(maxsize=1024)
def stem(name: str) -> str:
    """Return a name in lower case, without its folders and its image extension."""
    last = normalise(name).casefold().rpartition("/")[2]
    return last.rpartition(".")[0] if is_file_name(last) else last


def _endings(name: str) -> Iterator[str]:
    """Yield a path's endings, the longest first: `b/c.png` and `c.png` for `a/b/c.png`."""
    while "/" in name:
        name = name.partition("/")[2]
        yield name


def candidates(wanted: Sequence[str], offered: Sequence[str]) -> list[list[int]]:
    """Return, for each wanted image, the indices of the `offered` names that could refer to it.

    One path may be a suffix of the other, so a wrapping folder or an absolute path still matches. If nothing matches,
    letter case is ignored, and then the offered name may also lack the extension.
    """
    exact = _Index(offered)
    folded = _Index([name.casefold() for name in offered])
    found = {
        name: exact.find(name) or folded.find(name.casefold()) or folded.find(posixpath.splitext(name.casefold())[0])
        for name in set(wanted)
    }
    return [found[name] for name in wanted]


def match_names(wanted: Sequence[str], offered: Sequence[str], part: str) -> list[int]:
    """Return each wanted image's index in `offered`, the names in `part`. Raise unless the match is one to one."""
    taken: dict[int, str] = {}
    missing = []
    for name, places in zip(wanted, candidates(wanted, offered), strict=True):
        if not places:
            missing.append(name)
        elif len(places) > 1 or places[0] in taken:
            rivals = [taken[places[0]]] if len(places) == 1 else []
            raise UaceError(
                "image_mismatch",
                f"{quote_some([*rivals, name])} and, in `{part}`, {quote_some([offered[at] for at in places])} "
                "do not pair off one to one. Name each image with its folder.",
                part,
            )
        else:
            taken[places[0]] = name
    if missing:
        raise UaceError(
            "image_mismatch",
            f"The `{part}` part lacks {len(missing):,} of {len(wanted):,} images: {quote_some(missing)}. Its "
            f"own names look like {quote_some(offered[:2])}. Add them there, or leave them out of the probe set.",
            part,
        )
    return list(taken)


def find_images(wanted: Sequence[str], names: Sequence[str], part: str, code: str = "unknown_image") -> list[int]:
    """Return the index, among a finished job's image `names`, of each image that a user asks for."""
    found = candidates([normalise(name) for name in wanted], names)
    for name, places in zip(wanted, found, strict=True):
        if len(places) > 1:
            detail = f"{name[:120]!r} could be any of {quote_some([names[at] for at in places])}. Give its folder too."
            raise UaceError("unknown_image", detail, part)
        if not places:
            detail = f"The job used no image {name[:120]!r}; it may have been skipped.{suggest(name, names[:5000])}"
            raise UaceError(code, detail, part)
    return [places[0] for places in found]


class _Index:
    def __init__(self, names: Sequence[str]) -> None:
        self._whole: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            self._whole[name].append(place)
        # Sorted backwards, the paths that share an ending are neighbours.
        self._backwards = sorted(name[::-1] for name in self._whole)

    def find(self, name: str) -> list[int]:
        """Return the indices of exact matches, else of paths that end in `name`, else of its longest known suffix."""
        shorter = filter(None, map(self._whole.get, _endings(name)))
        return self._whole.get(name) or self._ending_in(name) or next(shorter, [])

    def _ending_in(self, name: str) -> list[int]:
        # "0" is the character after "/".
        start, end = (bisect_left(self._backwards, name[::-1] + sign) for sign in "/0")
        return sorted(place for path in self._backwards[start:end] for place in self._whole[path[::-1]])
