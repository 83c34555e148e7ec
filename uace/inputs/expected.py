"""Reading `expected`, the user's own model outputs for a few images: an `image` column and a column for each class."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from itertools import islice
from typing import BinaryIO

import numpy as np

from uace.inputs.tables import open_table
from uace.limits import Limits
from uace.names import tidy
from uace.stats.columns import Floats

MOST_IMAGES = 1000


@dataclass(frozen=True)
class Expected:
    images: list[str]
    columns: list[str]
    values: Floats
    """The logits or probabilities, (images, columns)."""
    rounding: Floats
    """The maximum rounding error of each value, inferred from the number of digits in the file."""


def read_expected(file: BinaryIO, limits: Limits) -> Expected:
    rows: dict[str, list[Decimal]] = {}
    with open_table(file, "expected", limits) as table:
        skipped = ("", "unnamed: 0", "label", table.headings[table.image_column])
        columns = [at for at, name in enumerate(table.headings) if name not in skipped]
        filled = list(islice(table.cells(columns), MOST_IMAGES + 1))
        # A column with no digit in any cell holds comments, and is ignored.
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
                    "only one logit or probability per class."
                )
            if rows.setdefault(image, [number for number in numbers if number is not None]) != numbers:
                raise table.invalid(f"list {image!r} again in row {line}, with other values. Keep one row.")
            limits.check_limit("max_importances", len(rows) * len(columns), "numbers or more", "expected")
        names = [tidy(table.header[at]) for at in columns]
    return Expected(list(rows), names, np.array(list(rows.values()), float), _rounding(list(rows.values())))


def _number(cell: str) -> Decimal | None:
    text = tidy(cell).replace(",", ".").replace("−", "-")
    try:
        number = Decimal(text.removesuffix("%")).scaleb(-2 if text.endswith("%") else 0)
    except (InvalidOperation, ArithmeticError):
        return None
    return number if number.is_finite() and -330 < number.adjusted() < 30 else None


def _rounding(rows: list[list[Decimal]]) -> Floats:
    """Return each number's largest rounding error, judged by the longest number, since writers drop trailing zeros."""
    filled = [number.normalize().as_tuple() for row in rows for number in row if number]
    last = min((int(number.exponent) for number in filled), default=0)
    digits = max((len(number.digits) for number in filled), default=1)
    places = [[max(last, number.adjusted() - digits + 1) if number else last for number in row] for row in rows]
    return 0.5 * 10.0 ** np.array(places)
