"""Reading `--class-names`. A name at the wrong index would mislabel every number, so no order is guessed."""

import csv
import json
import os
import re
from pathlib import Path

from uace.errors import UaceError
from uace.names import ordered_class_names

_NUMBERED = re.compile(r"(\d+)\s*[\s,;:|.]\s*(\S.*)")
_HEADINGS = ("class", "classes", "class name", "class names", "class_name", "class_names", "label", "labels", "name")


def read_class_names(argument: str) -> list[str]:
    """Read class names from a comma-separated list, JSON, or a file with either of those or with one name a line."""
    inline = re.search(r"^\s*[\[{]|,", argument) and not os.path.isfile(argument)  # noqa: PTH113
    try:
        text = argument if inline else _decoded(Path(argument.removeprefix("@")).read_bytes())
        names = (
            ordered_class_names(json.loads(text), "--class-names")
            if re.search(r"(?m)^\s*[\[{]", text)
            else _from_lines(text)
        )
    except (ValueError, csv.Error) as error:
        raise _invalid(f"is not readable as UTF-8 text or as JSON ({error}).") from error
    names = [" ".join(name.split()) for name in names]
    if not names or not all(names):
        raise _invalid("has an empty name. Give one for each logit, in the model's order.")
    return names


def _decoded(content: bytes) -> str:
    return content.decode(json.detect_encoding(content))


def _from_lines(text: str) -> list[str]:
    lines = [line for line in (line.strip().rstrip(",;|\t ") for line in text.splitlines()) if line]
    if len(lines) == 1:
        return next(csv.reader(lines, skipinitialspace=True))
    if lines and _unquoted(lines[0]).casefold() in _HEADINGS:
        raise _invalid(f"starts with {lines[0]!r}, which may be a heading. Remove it, or give the names as JSON.")
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    indices = [int(match[1]) for match in numbered]
    # "10 km/h" and "20 km/h" are names, since their numbers are no indices.
    if len(numbered) == len(lines) and sorted(indices) == list(range(len(lines))):
        return [_unquoted(match[2]) for match in sorted(numbered, key=lambda match: int(match[1]))]
    return list(map(_unquoted, lines))


def _unquoted(cell: str) -> str:
    """Return the cell without the quotes that a spreadsheet adds."""
    return quoted[1].replace('""', '"') if (quoted := re.fullmatch(r'"((?:[^"]|"")*)"', cell)) else cell


def _invalid(problem: str) -> UaceError:
    return UaceError("invalid_options", f"--class-names {problem}", "options")
