"""Opening a table of images in whichever form it has: CSV, a workbook, JSON, or CelebA's list."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import BinaryIO, TextIO

from uace_service.formats.table import IMAGE_HEADINGS, Table, invalid_table
from uace_service.formats.tables_json import from_json
from uace_service.formats.tables_xlsx import open_workbook
from uace_service.formats.text import LINES_SEARCHED_FOR_HEADER, find_header, read_text, rows
from uace_service.formats.zips import is_zip
from uace_service.settings import Settings

_JSON = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*[{\]])')
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"
_BYTES_READ_BY_THE_API = 5_000_000


def is_quick_to_read(file: BinaryIO, part: str) -> bool:
    """Return whether the table is short, plain text. Anything else would hold up the API, and is left to a worker."""
    return file.seek(0, os.SEEK_END) <= _BYTES_READ_BY_THE_API and not is_zip(file) and not _is_json(file, part)


def _is_json(file: BinaryIO, part: str) -> bool:
    file.seek(0)
    if file.read(4) == _OLD_OR_LOCKED_WORKBOOK:
        raise invalid_table(part, "are an .xls workbook, or one with a password. Save them as plain .xlsx or CSV.")
    with read_text(file, part) as stream:
        return bool(_JSON.match(stream.read(1000)))


@contextmanager
def open_table(file: BinaryIO, part: str, settings: Settings) -> Iterator[Table]:
    size = file.seek(0, os.SEEK_END)
    if is_zip(file):
        with open_workbook(file, part, settings) as table:
            yield table
        return
    settings.check_limit("max_table_bytes", size if (is_json := _is_json(file, part)) else 0, "bytes", part)
    with read_text(file, part) as stream:
        yield from_json(stream.read().lstrip("\ufeff"), part, settings) if is_json else _from_text(stream, part)


def _from_text(stream: TextIO, part: str) -> Table:
    top = list(islice(stream, LINES_SEARCHED_FOR_HEADER))
    for name in IMAGE_HEADINGS:
        if found := find_header(top, name.__eq__):
            header_line, delimiter, _ = found
            table = rows(chain(top[header_line:], stream), delimiter)
            return Table(part, next(table), enumerate(table, header_line + 2), delimiter)
    # CelebA's layout: a count, a header without the images' column, and cells between spaces.
    if len(top) > 2 and re.fullmatch(r"\d{1,9}", top[0].strip()) and top[2].split()[-1:] in (["1"], ["-1"], ["0"]):
        return Table(part, ["image", *top[1].split()], enumerate(map(str.split, chain(top[2:], stream)), 3), " ")
    if any(_JSON.match(line) or line.strip() in ("{", "[") for line in top):
        raise invalid_table(part, "have other text before their JSON. Remove it.")
    example = {"labels": "image,label", "expected": "image,cat,dog"}.get(part, "image,wing,wheel")
    raise invalid_table(part, f"have no column headed `image`. Start with a row such as `{example}`.")
