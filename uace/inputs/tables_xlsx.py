"""A table in an Excel workbook."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, BinaryIO

from uace.errors import quote_some
from uace.inputs.table import Row, Table, invalid_table, no_image_column
from uace.inputs.table_layout import header_row, image_column
from uace.inputs.text import LINES_SEARCHED_FOR_HEADER
from uace.inputs.zips import open_zip
from uace.limits import Limits

_ROWS_A_SHEET = 2**20


@contextmanager
def open_workbook(file: BinaryIO, part: str, limits: Limits, images: Sequence[str]) -> Iterator[Table]:
    """Yield the one visible sheet that has a column of images. A formula gives the value that was saved with it."""
    import openpyxl  # Imported late, because the API never needs it.

    members = open_zip(file, part, limits).infolist()
    limits.check_limit("max_table_bytes", sum(member.file_size for member in members), "bytes unpacked", part)
    if not any(member.filename.startswith("xl/") for member in members):
        raise invalid_table(part, "are a zip, but not an .xlsx workbook. Send .xlsx, CSV or JSON, without zipping it.")
    with _as_damage(part), warnings.catch_warnings(action="ignore"):
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        sheets = {sheet.title: sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
        tables = {title: table for title, sheet in sheets.items() if (table := _table(sheet, part, images))}
        if not tables:
            raise no_image_column(part, images)
        if len(tables) > 1:
            raise invalid_table(part, f"list images on several sheets: {quote_some(list(tables))}. Keep one.")
        yield from tables.values()


@contextmanager
def _as_damage(part: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # openpyxl can raise almost any exception on a damaged file.
        raise invalid_table(part, f"are a damaged workbook ({error!r:.200}). Save it again.") from error


def _rows(sheet: Any, part: str) -> Iterator[tuple[int, list[str]]]:
    with _as_damage(part):
        sheet.reset_dimensions()  # Some programs state a wrong size, which would cut rows off.
        for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > _ROWS_A_SHEET:
                raise ValueError("it has more rows than a sheet can")
            yield number, ["" if value is None else str(value) for value in row]


def _table(sheet: Any, part: str, images: Sequence[str]) -> Table | None:
    top = [row for _, row in islice(_rows(sheet, part), LINES_SEARCHED_FOR_HEADER)] or [[]]
    start = header_row(top)
    header = top[start]

    def body() -> Iterator[Row]:
        # Unlike in CSV, a value cannot spill into the next cell, so cells beyond the header are notes to ignore.
        for line, row in islice(_rows(sheet, part), start + 1, None):
            if row:
                yield line, (row + [""] * len(header))[: len(header)]

    column = image_column(part, header, body(), images)
    return None if column is None else Table(part, header, body(), column)
