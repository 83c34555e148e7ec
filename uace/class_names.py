"""Parsing class names that a user typed. A name at the wrong index would mislabel every number."""

import ast
import csv
import json
import re
from typing import Any

from uace.contract.parsing import MOST_VALUES
from uace.errors import UaceError
from uace.names import ordered_class_names, unquoted

_INDEX_BEFORE = re.compile(r'"?(?P<index>\d{1,9})(\.0)?"?(?:\s*+[,;:|.)=]|\s)\s*+(?P<name>\S.*)')
_INDEX_AFTER = re.compile(r'(?P<name>.*[^\s,;:|=])[\s,;:|=]+"?(?P<index>\d{1,9})"?')
_NOT_A_SIGN = re.compile(r"[\w\s]+")
_MOST_TITLE_LINES = 5
_HEADINGS = ("class", "classes", "class name", "class names", "class_name", "class_names", "label", "labels", "name")


def parse_class_names(text: str, source: str) -> list[str]:
    """Parse a comma-separated list, JSON, a Python list or dict, or one name a line, with or without its index.

    `source` is what an error calls the text.
    """
    if max(text.count("\n"), text.count(",")) > MOST_VALUES:
        raise _invalid(f"{source} has more than {MOST_VALUES:,} lines or commas. Check that it is the right list.")
    try:
        is_literal = re.search(r"(?m)^[^\S\n]*+[\[{]", text)
        names = ordered_class_names(_literal(text), source) if is_literal else _from_lines(text, source)
    except (ValueError, SyntaxError, TypeError, csv.Error, RecursionError, MemoryError) as error:
        raise unreadable(source, error) from error
    names = [" ".join(name.split()) for name in names]
    if not names or not all(names):
        raise _invalid(f"{source} has an empty name. Give one for each logit, in the model's order.")
    return names


def unreadable(source: str, error: Exception) -> UaceError:
    return _invalid(f"{source} is not readable as UTF-8 text, JSON or Python ({error}).")


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        # Python's parser takes hundreds of bytes for each sign.
        if len(_NOT_A_SIGN.sub("", text)) > MOST_VALUES:
            raise ValueError(f"it has more than {MOST_VALUES:,} brackets, commas and other signs") from None
        return ast.literal_eval(text.strip())


def _from_lines(text: str, source: str) -> list[str]:
    lines = [line for line in (line.strip().rstrip(",;|\t ") for line in text.splitlines()) if line]
    lines = [line for line in lines if not line.startswith("```")]
    if len(lines) == 1:
        cells = next(csv.reader(lines, skipinitialspace=True))
        return _by_index(cells, source) or cells
    # Indices show where the names start, so a title or a header above them can be left out.
    for start in range(_MOST_TITLE_LINES + 1):
        if names := _by_index(lines[start:], source):
            if start and len(re.split(r"[,;|\t]", lines[start - 1])) > 2:
                raise _invalid(f"{source} has the columns {lines[start - 1]!r}. Keep only the names and their indices.")
            return names
    if lines and unquoted(lines[0]).casefold() in _HEADINGS:
        raise _invalid(f"{source} starts with {lines[0]!r}, which may be a heading. Remove it, or give JSON.")
    return list(map(unquoted, lines))


def _by_index(entries: list[str], source: str) -> list[str] | None:
    """Return the names in the order of the indices before or after them, or None if the numbers are part of the names.

    Numbers are indices only if they are exactly 0 to n − 1. "10 km/h" and "20 km/h" are names, and so are "grade 0"
    and "grade 1", which only the number tells apart.
    """
    for pattern in (_INDEX_BEFORE, _INDEX_AFTER):
        matches = [match for entry in entries if (match := pattern.fullmatch(entry))]
        names = {int(match["index"]): unquoted(match["name"]) for match in matches}
        if len(entries) < 2 or len(names) < len(entries) or 2 * len(set(names.values())) <= len(names):
            continue
        if sorted(names) == list(range(len(names))):
            return [names[index] for index in sorted(names)]
        if sorted(names) == list(range(1, len(names) + 1)) and list(names) != sorted(names):
            raise _invalid(f"{source} has numbers that count from 1, out of order. Indices start at 0. Or give JSON.")
    return None


def _invalid(detail: str) -> UaceError:
    return UaceError("invalid_options", detail, "options")
