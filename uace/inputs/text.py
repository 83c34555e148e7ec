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
    except (UnicodeError, csv.Error) as error:
        raise UaceError(
            f"invalid_{part}",
            f"The `{part}` part is not readable as UTF-8 or UTF-16 text ({error}). "
            'Save it as UTF-8; in a spreadsheet, choose "CSV UTF-8".',
            part,
        ) from error
    finally:
        text.detach()


def rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def find_header(lines: Sequence[str], is_wanted: Callable[[str], bool]) -> tuple[int, str, int] | None:
    """Return the line, delimiter and column of the first cell whose lower-case text `is_wanted`, or None."""
    for number, line in enumerate(lines):
        splits = [(next(rows([line], delimiter), []), delimiter) for delimiter in DELIMITERS]
        for cells, delimiter in sorted(splits, key=lambda split: -len(split[0])):
            for column, cell in enumerate(cells):
                if is_wanted(tidy(cell).casefold()):
                    return number, delimiter, column
    return None
