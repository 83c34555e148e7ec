"""The `materials` part: an archive with the files and folders that edits name."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePosixPath
from typing import BinaryIO

from uace.errors import UaceError, quote_some, suggest
from uace.inputs.archive import Member, is_archive, open_files
from uace.inputs.image_names import normalise
from uace.limits import Limits


def invalid_materials(detail: str) -> UaceError:
    return UaceError("invalid_materials", detail, "materials")


class Materials:
    """The uploaded files and folders, by name. A parent folder and letter case matter only to resolve ambiguity."""

    def __init__(self, members: list[Member]) -> None:
        self._files = {member.name: member for member in members}
        self._images = [member for member in members if member.is_image]

    def file(self, name: str) -> Member:
        return self._files[_find(name, self._files, "file")]

    @cached_property
    def _folders(self) -> list[str]:
        return sorted({str(folder) for image in self._images for folder in PurePosixPath(image.name).parents})

    def folder(self, name: str) -> dict[str, Member]:
        """Return the images in a folder and its subfolders, by their path within it. `.` is the whole archive."""
        found = _find(name, self._folders, "folder of images")
        prefix = "" if found == "." else f"{found}/"
        return {image.name.removeprefix(prefix): image for image in self._images if image.name.startswith(prefix)}


@contextmanager
def open_materials(file: BinaryIO, limits: Limits) -> Iterator[Materials]:
    if not is_archive(file):
        raise invalid_materials("The `materials` part is not a zip or tar. Pack the files that edits name, even one.")
    with open_files(file, limits, "materials") as members:
        yield Materials(members)


def _find(given: str, known: Collection[str], what: str) -> str:
    name = normalise(given) or "."
    found = (
        [path for path in known if path == name]
        or [path for path in known if path.endswith(f"/{name}")]
        or [path for path in known if f"/{path}".casefold().endswith(f"/{name}".casefold())]
    )
    if len(found) > 1:
        raise invalid_materials(f"In `materials`, {given!r} could be any of {quote_some(found)}. Give its whole path.")
    if not found:
        held = f" It has {quote_some(list(known))}." if known else ""
        nearest = suggest(name, list(known)[:5000]) or held
        raise invalid_materials(f"The `materials` archive has no {what} {given!r}, which an edit names.{nearest}")
    return found[0]
