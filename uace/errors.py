"""The one error that users see, and the helpers that word it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from heapq import nlargest
from importlib.util import find_spec
from itertools import groupby, pairwise
from typing import Any

# Where a value may have several types, Pydantic adds each type's name to the path of its error.
_TYPE_NAME = re.compile(r".*\[.*\]|constrained-\w+|int|float|str|bool|Preprocess")
_DEMANDS = {
    "less_than_equal": "be at most {le:,}",
    "greater_than_equal": "be at least {ge:,}",
    "int_from_float": "be a whole number",
    "int_parsing": "be a whole number",
    "int_type": "be a whole number",
    "tuple_type": "be a list",
    "model_type": "be a JSON object",
    "string_pattern_mismatch": "have only the characters that it allows",
}


class UaceError(Exception):
    """The error that uace raises for bad input, a refused request or a failed job.

    `code` is stable, `detail` gives the cause and the remedy, and `part` names the file or parameter at fault.
    """

    def __init__(self, code: str, detail: str, part: str | None = None) -> None:
        # Details quote users' files. Postgres stores neither NUL nor lone surrogates.
        detail = detail.encode(errors="backslashreplace").decode().replace("\0", "\\0")
        super().__init__(code, detail, part)
        self.code = code
        self.detail = detail
        self.part = part

    def __str__(self) -> str:
        return self.detail


def require_full_package(feature: str) -> None:
    """Raise, with what to install, if this is the light distribution `uace-client`, which cannot compute."""
    if find_spec("uace.pipelines") is None:
        raise UaceError(
            "not_installed",
            f"{feature} needs the package `uace`, and this is only `uace-client`. Run `pip uninstall uace-client` and "
            "install `uace` from its repository, or use a service with `uace.Client`, --url or UACE_URL.",
        )


def quote_some(names: Sequence[str], most: int = 5) -> str:
    """Quote the first few names, as in `'a', 'b' and 7 more`: enough to find the cause, however large the input."""
    shown = ", ".join(repr(name[:120]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known names nearest to `name`, or an empty string when none is near."""
    pairs = set(pairwise(name[:120]))

    def overlap(other: str) -> float:
        return len(pairs.intersection(pairwise(other[:120]))) / (len(name[:120]) + len(other) + 1)

    # difflib is slow, so it sees only the names that share the most pairs of letters.
    nearest = get_close_matches(name[:120], nlargest(100, known, key=overlap))
    return f" Nearest: {quote_some(nearest)}." if nearest else ""


def describe_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Word Pydantic's first few validation errors as sentences, such as "`seed` must be at least 0"."""
    sentences = []
    demands: dict[str, list[str]] = {}
    for error in errors[:5]:
        is_unknown = error["type"] == "extra_forbidden"
        place = _place([step for step in error["loc"] if is_unknown or not _TYPE_NAME.fullmatch(str(step))])
        message = error["msg"].removeprefix("Value error, ")
        if is_unknown:
            sentences.append(f"Unknown key {place}.")
        elif error["type"] == "missing":
            sentences.append(f"{place} is missing.")
        elif demand := _demand(error):
            demands.setdefault(place or "it", []).append(
                demand
            )  # A value that may have several types has one for each.
        else:
            sentences.append(f"In {place}: {message}." if place else f"{message}.")
    sentences += [f"{place} must {', or '.join(dict.fromkeys(each))}." for place, each in demands.items()]
    return " ".join(sentence[0].upper() + sentence[1:] for sentence in sentences)


def _place(steps: Sequence[str | int]) -> str:
    """Say where a value is in a JSON document, as in "`tolerance` of entry 2 of `gates`"."""
    words: list[str] = []
    for is_index, run in groupby(steps, key=lambda step: isinstance(step, int)):
        if is_index:
            words += [f"entry {int(step) + 1}" for step in run]
        else:
            words.append(f"`{'.'.join(str(step)[:60] for step in run)}`")
    return " of ".join(reversed(words))


def _demand(error: Mapping[str, Any]) -> str | None:
    """Return what the value must be or have, if the error says that."""
    if error["type"] in _DEMANDS:
        return _DEMANDS[error["type"]].format(**error.get("ctx", {})).removesuffix(".0")
    said = re.fullmatch(r"\w+ should (.*)", error["msg"], re.DOTALL) if error["type"] != "value_error" else None
    return said[1].replace(" after validation", "") if said else None
