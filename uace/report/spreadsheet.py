"""The report as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from uace.contract.report import COLUMNS
from uace.report.class_tables import ClassTable
from uace.report.reports import ReportReader


def is_like_a_formula(cell: str) -> bool:
    return cell.lstrip().startswith(tuple("=+-@＝＋－＠"))


def _as_text(cell: object) -> object:
    """Put an apostrophe before a cell that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{cell}" if isinstance(cell, str) and is_like_a_formula(cell) else cell


def _lines(rows: Iterable[Sequence[object]]) -> str:
    """Format rows as CSV. Text is always quoted, so that it stays whole where the list separator is a semicolon."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def _rows(method: str, table: ClassTable) -> Iterator[Sequence[object]]:
    of_class = table.outline
    columns = dict(table.importances)
    columns["concept"] = list(map(_as_text, columns["concept"]))
    for name in ("credible", "effect", "reliance"):
        for end, side in enumerate(("low", "high")):
            columns[f"{name}_{side}"] = [ends and ends[end] for ends in columns[f"{name}_interval"]]
    weights = [of_class.driver_weight(number) for number in columns["driver"]]
    for at, name in enumerate(("driver_weight", "driver_low", "driver_high")):
        columns[name] = [numbers[at] for numbers in weights]
    lead = method, of_class.index, _as_text(of_class.name), of_class.explained
    return (lead + row for row in zip(*(columns[name] for name in COLUMNS[len(lead) :]), strict=True))


def render_csv(reader: ReportReader, top: int | None) -> Iterator[str]:
    yield "\ufeff" + ",".join(COLUMNS) + "\r\n"  # Without the byte order mark, Excel does not assume UTF-8.
    for method in reader.methods:
        for tables in reader.classes(method, top):
            yield _lines(row for table in tables for row in _rows(method, table))
