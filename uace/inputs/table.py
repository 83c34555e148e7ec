"""`Table`, the common form of CSV, Excel and JSON inputs: a header, and rows that each name an image."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Self

from uace.errors import UaceError, quote_some
from uace.inputs.image_names import checked_path
from uace.names import tidy

LABEL_HEADINGS = ("label", "labels", "class")
# These head the labels only if nothing else does.
TARGET_HEADINGS = ("target", "y")
# pandas writes its index under no heading, and reads it back under the second.
ROW_NUMBER_HEADINGS = ("", "unnamed: 0")
_FIRST_ROWS = 1000
_SUBJECTS = {"expected": "The expected outputs", "dataset": "The dataset's metadata"}

# A row's number, as the user would count it, and its cells.
Row = tuple[int, Sequence[str]]


def invalid_table(part: str, problem: str) -> UaceError:
    return UaceError(f"invalid_{part}", f"{_SUBJECTS.get(part, f'The {part}')} {problem}", part)


def no_image_column(part: str, images: Sequence[str]) -> UaceError:
    example = {"labels": "image,label", "expected": "image,cat,dog"}.get(part, "image,wing,wheel")
    like = f", and none with names like {quote_some(images[:2])}" if images else ""
    return invalid_table(part, f"have no column headed `image`{like}. Start with a row such as `{example}`.")


def heading(cell: str) -> str:
    return tidy(cell).casefold()


@dataclass(frozen=True)
class Table:
    part: str
    header: list[str]
    rows: Iterable[Row]
    """This may be an iterator that is read once."""
    image_column: int
    delimiter: str = ","

    @cached_property
    def headings(self) -> list[str]:
        return list(map(heading, self.header))

    def peek(self) -> tuple[list[Row], Self]:
        """Return the first rows that are not empty, and a table that still has them."""
        rows = (row for row in self.rows if "".join(row[1]).strip())
        first = list(islice(rows, _FIRST_ROWS))
        return first, replace(self, rows=chain(first, rows))

    def column(self, *names: str) -> int | None:
        """Return the index of the column with the first of these headings that the table has, or None."""
        headings = self.headings
        name = next((name for name in names if name in headings), None)
        if name and headings.count(name) > 1:
            raise self.invalid(f"have more than one column for {name!r}. Keep one.")
        return headings.index(name) if name else None

    def cells(self, columns: Sequence[int]) -> Iterator[tuple[int, str, list[str]]]:
        """Yield each non-empty row's line number, its image's name and its cells in these columns."""
        names, width, is_empty = self.image_column, len(self.header), True
        last_used = max([names, *columns])
        for line, row in self.rows:
            if not "".join(row).strip():
                continue
            # Extra cells may come from an unquoted delimiter in a value. Allow them only if they are empty and the
            # header's last column is being read, so that a shifted value would show.
            spare = row[width:]
            if len(row) <= last_used or "".join(spare).strip() or (spare and last_used < width - 1):
                raise self.invalid(
                    f"have {len(row)} cells in row {line} and {width} in the header. Fill every "
                    f"column, and put quotes around a cell that holds {self.delimiter!r}."
                )
            if not (image := checked_path(row[names], self.part)):
                raise self.invalid(f"have no image name in row {line}. Add it or remove the row.")
            is_empty = False
            yield line, image, [row[column] for column in columns]
        if is_empty:
            raise self.invalid("have no rows under the header. Add one row an image.")

    def invalid(self, problem: str) -> UaceError:
        return invalid_table(self.part, problem)


def split_cell(cell: str, known: Collection[str]) -> Iterator[str]:
    """Split a cell into labels. A class's own name may hold a comma or a space."""
    if cell.casefold() in known:
        yield cell
        return
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            yield from [tidy(str(entry)) for entry in json.loads(cell)]
            return
        cell = re.sub(r"^\[|\]$|(?<!\w)'|'(?!\w)", "", cell)  # As pandas writes a list.
    for entry in filter(None, map(tidy, re.split("[|;]" if re.search("[|;]", cell) else ",", cell))):
        words = entry.casefold().split()
        are_all_classes = entry.casefold() not in known and all(word in known or word.isdecimal() for word in words)
        yield from entry.split() if are_all_classes else [entry]
