"""Opening a table about the images, in any supported format: CSV, Excel, JSON or CelebA's attribute list."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import BinaryIO, TextIO

from uace.inputs.table import Row, Table, invalid_table, no_image_column
from uace.inputs.table_layout import header_row, image_column
from uace.inputs.tables_json import from_json
from uace.inputs.tables_xlsx import open_workbook
from uace.inputs.text import (
    DELIMITERS,
    LINES_SEARCHED_FOR_HEADER,
    check_width,
    find_header,
    lines_of,
    read_text,
    rows,
    split_line,
)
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
def open_table(file: BinaryIO, part: str, limits: Limits, images: Sequence[str] = ()) -> Iterator[Table]:
    """Open a table. `images` has the names of the probe images, by which its column of images is found."""
    size = file.seek(0, os.SEEK_END)
    if is_zip(file):
        with open_workbook(file, part, limits, images) as table:
            yield table
        return
    is_json = _is_json(file, part)
    if is_json:
        limits.check_limit("max_table_bytes", size, "bytes", part)
    with read_text(file, part) as stream:
        if is_json:
            yield from_json(stream.read().lstrip("\ufeff"), part, limits, images)
        else:
            yield _from_text(stream, part, images)


def _from_text(stream: TextIO, part: str, images: Sequence[str]) -> Table:
    lines = lines_of(stream, part)
    top = list(islice(lines, LINES_SEARCHED_FOR_HEADER))
    # CelebA's layout: a count, a header without the images' column, and cells between spaces.
    if len(top) > 2 and re.fullmatch(r"\d{1,9}", top[0].strip()) and top[2].split()[1:][-1:] in (["1"], ["-1"], ["0"]):
        cells = (check_width(line.split(), part) for line in chain(top[1:], lines))
        return Table(part, ["image", *next(cells)], enumerate(cells, 3), 0, " ")
    if found := find_header(top, "image".__eq__, part):
        delimiter = found[1]
    elif any(_JSON.match(line) or line.strip() in ("{", "[") for line in top):
        raise invalid_table(part, "have other text before their JSON. Remove it.")
    else:  # A tie goes against the comma, which is also a decimal sign.
        delimiter = max(reversed(DELIMITERS), key=lambda sign: sum(sign in line for line in top))
    start = header_row([split_line(line, delimiter, part) for line in top])

    def from_the_header() -> Iterator[Row]:
        return enumerate(rows(islice(lines_of(stream, part), start, None), delimiter, part), start + 1)

    body = from_the_header()
    header = list(next(body, (0, []))[1])
    if (column := image_column(part, header, body, images)) is None:
        raise no_image_column(part, images)
    return Table(part, header, islice(from_the_header(), 1, None), column, delimiter)
