"""The user's own outputs for a few images: a table with an `image` column and one column a class."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import BinaryIO

import numpy as np

from uace.names import tidy
from uace.stats.columns import Floats
from uace_service.formats.tables import open_table
from uace_service.settings import Settings

MOST_IMAGES = 1000


@dataclass(frozen=True)
class Expected:
    images: list[str]
    columns: list[str]
    values: Floats
    """(images, columns)."""
    rounding: Floats
    """How far each value may lie from the one that was computed, by the digits that were kept."""


def read_expected(file: BinaryIO, settings: Settings) -> Expected:
    rows: dict[str, list[Decimal]] = {}
    with open_table(file, "expected", settings) as table:
        skipped = ("", "unnamed: 0", "label", table.headings[table.image_column])
        columns = [at for at, name in enumerate(table.headings) if name not in skipped]
        filled = list(islice(table.cells(columns), MOST_IMAGES + 1))
        # A column without a single digit is a remark.
        kept = [at for at in range(len(columns)) if any(re.search(r"\d", cells[at]) for _, _, cells in filled)]
        if not (columns := [columns[at] for at in kept]):
            raise table.invalid("have no column of numbers. Add one for each logit.")
        if len(filled) > MOST_IMAGES:
            raise table.invalid(f"have over {MOST_IMAGES:,} rows. Ten are enough.")
        for line, image, cells in ((line, image, [cells[at] for at in kept]) for line, image, cells in filled):
            numbers = [_number(cell) for cell in cells]
            if faults := [at for at, number in enumerate(numbers) if number is None]:
                name = table.header[columns[faults[0]]][:120]
                raise table.invalid(
                    f"have {cells[faults[0]][:40]!r} in row {line}, column {name!r}. Beside `image`, they may have "
                    "only one logit or probability a class."
                )
            if rows.setdefault(image, [number for number in numbers if number is not None]) != numbers:
                raise table.invalid(f"list {image!r} again in row {line}, with other values. Keep one row.")
            settings.check_limit("max_importances", len(rows) * len(columns), "numbers or more", "expected")
        names = [tidy(table.header[at]) for at in columns]
    return Expected(list(rows), names, np.array(list(rows.values()), float), _rounding(list(rows.values())))


def _number(cell: str) -> Decimal | None:
    text = tidy(cell).replace(",", ".").replace("−", "-")
    try:
        number = Decimal(text.removesuffix("%")).scaleb(-2 * text.endswith("%"))
    except (InvalidOperation, ArithmeticError):
        return None
    return number if number.is_finite() and -330 < number.adjusted() < 30 else None


def _rounding(rows: list[list[Decimal]]) -> Floats:
    """Writers drop trailing zeros, so the longest number shows how many decimals, or how many digits, were kept."""
    filled = [number.normalize().as_tuple() for row in rows for number in row if number]
    last = min((int(number.exponent) for number in filled), default=0)
    digits = max((len(number.digits) for number in filled), default=1)
    places = [[max(last, number.adjusted() - digits + 1) if number else last for number in row] for row in rows]
    return 0.5 * 10.0 ** np.array(places)
