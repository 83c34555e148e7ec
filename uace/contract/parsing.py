"""Validating JSON that a user sent, in bounded time and memory.

Pydantic holds the GIL and builds an object for every error, so a small document with a million faults would stall a
server even from a thread. Two things prevent that: `check_json` counts a document's parts before it is parsed, and a
list that is declared with `entries` stops at its first faulty entry.
"""

import re
from itertools import accumulate
from typing import Any

from pydantic import Field, TypeAdapter, ValidationError

from uace.errors import UaceError, describe_errors

MOST_VALUES = 500_000
MOST_KEYS = 30_000
MOST_CONTAINERS = 30_000
MOST_LEVELS = 20
# The closing quote is optional, so that an unfinished string is scanned only once.
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def entries(least: int, most: int) -> Any:
    """Declare the limits of a list's length, as in `Annotated[list[Name], entries(1, 20)]`."""
    return Field(min_length=least or None, max_length=most, fail_fast=True)


def check_json(text: str, code: str, part: str) -> None:
    """Refuse JSON text that has too many parts or is nested too deeply, without parsing it."""

    def check(count: int, most: int, what: str) -> None:
        if count > most:
            raise UaceError(code, f"The JSON in `{part}` has more than {most:,} {what}. Send less.", part)

    outline, strings = _STRING.subn("", text, MOST_VALUES + MOST_KEYS + 1)
    check(max(strings - MOST_KEYS, outline.count(",") + 1), MOST_VALUES, "values")
    check(outline.count(":"), MOST_KEYS, "keys")
    check(outline.count("[") + outline.count("{"), MOST_CONTAINERS, "lists and objects")
    brackets = re.finditer(r"[\[{]|([\]}])", outline)
    for depth in accumulate(-1 if bracket[1] else 1 for bracket in brackets):
        if depth < 0:  # It is not JSON, as the parser will say.
            break
        check(depth, MOST_LEVELS, "levels of nesting")


def parse(kind: Any, given: Any, part: str) -> Any:
    """Validate JSON text, or Python values, as the type `kind`. An error names `part` and is worded for users."""
    adapter = TypeAdapter(kind)
    try:
        if not isinstance(given, str):
            return adapter.validate_python(given)
        check_json(given, f"invalid_{part}", part)
        return adapter.validate_json(given)
    except ValidationError as error:
        problems = describe_errors(error.errors(include_url=False, include_input=False))
        raise UaceError(f"invalid_{part}", f"Correct the {part}. {problems}", part) from error
