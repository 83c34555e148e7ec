"""From what a caller has (a file, a folder or a list of concepts) to a file that can be sent."""

import hashlib
import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

File = str | os.PathLike[str]


@contextmanager
def open_input(given: File | Sequence[str]) -> Iterator[BinaryIO]:
    if not isinstance(given, str | os.PathLike):
        yield io.BytesIO(json.dumps(list(given)).encode())
    elif (path := Path(given)).is_file() or not path.exists():
        with path.open("rb") as file:
            yield file
    else:
        with TemporaryFile() as copy:
            if path.is_dir():
                _pack(path, copy)
            else:
                with path.open("rb") as pipe:  # It is read once for its digest and again to be sent.
                    shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield copy


def artifact_id(file: BinaryIO) -> str:
    file.seek(0)
    return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"  # type: ignore[call-overload]


def _pack(folder: Path, target: BinaryIO) -> None:
    """The same files give the same bytes, whatever their dates, so the server may have them already."""
    with zipfile.ZipFile(target, "w") as archive:
        for path in _visible_files(folder):
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            member.file_size = path.stat().st_size
            with path.open("rb") as source, archive.open(member, "w") as packed:
                shutil.copyfileobj(source, packed)


def _visible_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from _visible_files(path) if path.is_dir() else [path]
