"""Parsing class names that a user typed. A name at the wrong index would mislabel every number."""

import csv
import json
import re

from uace.errors import UaceError
from uace.names import ordered_class_names, unquoted

_NUMBERED = re.compile(r"(\d+)\s*[\s,;:|.]\s*(\S.*)")
_HEADINGS = ("class", "classes", "class name", "class names", "class_name", "class_names", "label", "labels", "name")


def parse_class_names(text: str, source: str) -> list[str]:
    """Parse a comma-separated list, JSON or one name a line. `source` is what an error calls the text."""
    try:
        is_json = re.search(r"(?m)^\s*[\[{]", text)
        names = ordered_class_names(json.loads(text), source) if is_json else _from_lines(text, source)
    except (ValueError, csv.Error, RecursionError) as error:
        raise unreadable(source, error) from error
    names = [" ".join(name.split()) for name in names]
    if not names or not all(names):
        raise _invalid(f"{source} has an empty name. Give one for each logit, in the model's order.")
    return names


def unreadable(source: str, error: Exception) -> UaceError:
    return _invalid(f"{source} is not readable as UTF-8 text or as JSON ({error}).")


def _from_lines(text: str, source: str) -> list[str]:
    lines = [line for line in (line.strip().rstrip(",;|\t ") for line in text.splitlines()) if line]
    if len(lines) == 1:
        return next(csv.reader(lines, skipinitialspace=True))
    if lines and unquoted(lines[0]).casefold() in _HEADINGS:
        raise _invalid(f"{source} starts with {lines[0]!r}, which may be a heading. Remove it, or give JSON.")
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    indices = [int(match[1]) for match in numbered]
    # Leading numbers are indices only if they are exactly 0 to n − 1. "10 km/h" and "20 km/h" are names.
    if len(numbered) == len(lines) and sorted(indices) == list(range(len(lines))):
        return [unquoted(match[2]) for match in sorted(numbered, key=lambda match: int(match[1]))]
    return list(map(unquoted, lines))


def _invalid(detail: str) -> UaceError:
    return UaceError("invalid_options", detail, "options")
