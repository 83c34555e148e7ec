"""Saving a file for the user without losing the one that was there."""

import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path


def is_stream(path: Path) -> bool:
    """Return whether the path is a pipe or a device, such as /dev/null."""
    return path.exists() and not (path.is_file() or path.is_dir())


def save_file(path: Path, pieces: Iterable[bytes]) -> None:
    """Write the file so that it is either whole or as it was. An earlier file's permissions are kept."""
    if is_stream(path):
        with path.open("wb") as stream:
            stream.writelines(pieces)
        return
    target = path.resolve()
    partial = target.with_name(f".uace-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # This raises if the file is read-only, which a rename would ignore.
                shutil.copymode(target, partial)
            file.writelines(pieces)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
