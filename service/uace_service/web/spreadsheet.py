"""The report as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from uace.contract.report import COLUMNS
from uace_service.web.reports import ReportReader


def _as_text(cell: object) -> object:
    """Put an apostrophe before a cell that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠")) else cell


def _lines(rows: Iterable[Sequence[object]]) -> str:
    """Format rows as CSV. Text is always quoted, so that it stays whole where the list separator is a semicolon."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def render_csv(reader: ReportReader, top: int | None) -> Iterator[str]:
    yield "\ufeff" + ",".join(COLUMNS) + "\r\n"  # Without the mark, Excel does not assume UTF-8.
    for method in reader.methods:
        for results in reader.classes(method, top):
            yield _lines(list(map(_as_text, row)) for result in results for row in result.rows(method))
