"""The names of concepts and classes, as users type them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any

from uace.contract.rules import Rule
from uace.errors import UaceError, quote_some, suggest

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def tidy(cell: str) -> str:
    """Return the text as it looks: with composed accents, single spaces and nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())


def find_concepts(wanted: Sequence[str], names: Sequence[str], part: str) -> list[int]:
    """Return the position in `names` of each wanted concept, once. An unknown one is blamed on `part`."""
    positions = {name.casefold(): position for position, name in enumerate(names)}
    for name in wanted:
        if tidy(name).casefold() not in positions:
            raise UaceError("unknown_concept", f"The concept list has no {name[:120]!r}.{suggest(name, names)}", part)
    return list(dict.fromkeys(positions[tidy(name).casefold()] for name in wanted))


def place_of(wanted: str, names: Sequence[str]) -> int | None:
    """Return the position of the name that is typed like `wanted`, or None."""
    typed = [tidy(name).casefold() for name in names]
    return typed.index(key) if (key := tidy(wanted).casefold()) in typed else None


def find_edit(rule: Rule, edits: Sequence[str], concepts: Sequence[str], part: str) -> int | None:
    """Return the position of the edit that the rule is about, or None if it is about concepts."""
    edit = place_of(rule.concept or "", edits)
    if rule.takes_edits and edit is not None:
        return edit
    if rule.subject and rule.concept and edits and place_of(rule.concept, concepts) is None:
        detail = (
            f"{rule.concept!r} is an edit, which `{rule.expect}` does not judge. Use `not_relied_on`, `relied_on`, "
            '`accurate`, or `unchanged` with `"measure": "reliance"`.'
            if edit is not None
            else f"No concept or edit is named {rule.concept[:120]!r}.{suggest(rule.concept, [*edits, *concepts])}"
        )
        raise UaceError("unknown_concept", detail, part)
    return None


def ordered_class_names(given: Any, source: str) -> list[str]:
    """Return names in the model's order, from a list, names by index (`id2label`) or indices by name (`class_to_idx`).

    `source` is what an error calls them.
    """
    if isinstance(given, Mapping):
        if all(isinstance(index, Integral) for index in given.values()):
            entries = [(int(index), name) for name, index in given.items()]
        else:
            entries = [(int(key) if str(key).isdecimal() else -1, name) for key, name in given.items()]
    elif isinstance(given, Iterable) and not isinstance(given, str | Set):
        entries = list(enumerate(given))
    else:
        entries = [(-1, given)]
    if not all(index >= 0 and isinstance(name, str) for index, name in entries):
        problem = 'must be like ["cat", "dog"], {"0": "cat", "1": "dog"} or {"cat": 0, "dog": 1}.'
    elif missing := sorted(set(range(len(entries))) - {index for index, _ in entries}):
        problem = f"has no name for the index {quote_some(list(map(str, missing)))}. Indices start at 0."
    else:
        return [str(name) for _, name in sorted(entries)]
    raise UaceError("invalid_options", f"{source} {problem}", "options")
