"""Opening a table about the images, in any supported format: CSV, Excel, JSON or CelebA's attribute list."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import BinaryIO, TextIO

from uace.inputs.table import IMAGE_HEADINGS, Table, invalid_table
from uace.inputs.tables_json import from_json
from uace.inputs.tables_xlsx import open_workbook
from uace.inputs.text import LINES_SEARCHED_FOR_HEADER, find_header, read_text, rows
from uace.inputs.zips import is_zip
from uace.limits import Limits

_JSON = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*[{\]])')
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"
_BYTES_READ_BY_THE_API = 5_000_000


def is_quick_to_read(file: BinaryIO, part: str) -> bool:
    """Return whether the table is short plain text. Anything else would block the API, so a worker reads it."""
    return file.seek(0, os.SEEK_END) <= _BYTES_READ_BY_THE_API and not is_zip(file) and not _is_json(file, part)


def _is_json(file: BinaryIO, part: str) -> bool:
    file.seek(0)
    if file.read(4) == _OLD_OR_LOCKED_WORKBOOK:
        raise invalid_table(part, "are an .xls workbook, or one with a password. Save them as plain .xlsx or CSV.")
    with read_text(file, part) as stream:
        return bool(_JSON.match(stream.read(1000)))


@contextmanager
def open_table(file: BinaryIO, part: str, limits: Limits) -> Iterator[Table]:
    size = file.seek(0, os.SEEK_END)
    if is_zip(file):
        with open_workbook(file, part, limits) as table:
            yield table
        return
    is_json = _is_json(file, part)
    if is_json:
        limits.check_limit("max_table_bytes", size, "bytes", part)
    with read_text(file, part) as stream:
        yield from_json(stream.read().lstrip("\ufeff"), part, limits) if is_json else _from_text(stream, part)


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
