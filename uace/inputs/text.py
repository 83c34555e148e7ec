"""Text decoding, CSV parsing and header detection, shared by the concept list, annotations and labels."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from uace.errors import UaceError
from uace.names import tidy

DELIMITERS = ",;\t|"
LONGEST_LINE = 5_000_000
LONGEST_CELL = 131_072  # The limit of the `csv` module.
MOST_COLUMNS = 101_000  # A column for each of the most classes that a model can name, and some to spare.
LINES_SEARCHED_FOR_HEADER = 30


@contextmanager
def read_text(file: BinaryIO, part: str) -> Iterator[TextIO]:
    """Yield the file as Unicode text, whichever byte order mark and line endings it has."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding=encoding)
    try:
        yield text
    except UnicodeError as error:
        raise UaceError(
            f"invalid_{part}",
            f"The `{part}` part is not readable as UTF-8 or UTF-16 text ({error}). "
            'Save it as UTF-8; in a spreadsheet, choose "CSV UTF-8".',
            part,
        ) from error
    finally:
        text.detach()


def lines_of(stream: TextIO, part: str) -> Iterator[str]:
    """Yield the lines from the start of the stream. Raise at one that is too long, before it is all in memory."""
    stream.seek(0)
    while line := stream.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise _too_large(part, f"a line of more than {LONGEST_LINE:,} characters")
        yield line


def check_width(row: list[str], part: str) -> list[str]:
    if len(row) > MOST_COLUMNS:
        raise _too_large(part, f"a row of more than {MOST_COLUMNS:,} columns")
    return row


def rows(lines: Iterable[str], delimiter: str, part: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            yield check_width(row, part)
    except csv.Error as error:
        raise _too_large(part, f"a cell of more than {LONGEST_CELL:,} characters, or a quote left open") from error


def split_line(line: str, delimiter: str, part: str) -> list[str]:
    """Split a line at a possible delimiter. A wrong one can make a cell too long, and then the line stays whole."""
    try:
        return check_width(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), part)
    except csv.Error:
        return [line]


def _too_large(part: str, what: str) -> UaceError:
    return UaceError(f"invalid_{part}", f"The `{part}` part has {what}. Check that it is the right file.", part)


def find_header(lines: Sequence[str], is_wanted: Callable[[str], bool], part: str) -> tuple[int, str, int] | None:
    """Return the line, delimiter and column of the first cell whose lower-case text `is_wanted`, or None."""
    for number, line in enumerate(lines):
        splits = [(split_line(line, delimiter, part), delimiter) for delimiter in DELIMITERS]
        for cells, delimiter in sorted(splits, key=lambda split: -len(split[0])):
            for column, cell in enumerate(cells):
                if is_wanted(tidy(cell).casefold()):
                    return number, delimiter, column
    return None
