"""The names of concepts and classes, as users type them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any, Literal

from uace.contract.rules import Rule
from uace.errors import UaceError, quote_some, suggest

LONGEST_PATH = 4096
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def composed(text: str, form: Literal["NFC", "NFKC"]) -> str:
    """Normalise Unicode. Text that is longer than any name or path is left alone: the cost can be quadratic."""
    return unicodedata.normalize(form, text) if len(text) <= LONGEST_PATH else text


def tidy(cell: str) -> str:
    """Normalise text to how it looks: composed accents, single spaces and no invisible characters."""
    return " ".join(composed(_INVISIBLE.sub("", cell), "NFC").split())


def unquoted(cell: str) -> str:
    """Return the cell without the quotes that a spreadsheet adds."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def is_a_name(text: str) -> bool:
    """Return whether the text is not empty, and has no control character or half of a surrogate pair.

    `isprintable` would also refuse the joiners of Persian and of emoji, and whatever is newer than Python's Unicode.
    """
    return bool(text) and not any(unicodedata.category(character) in ("Cc", "Cs") for character in text)


def find_concepts(wanted: Sequence[str], names: Sequence[str], part: str) -> list[int]:
    """Return the distinct indices in `names` of the wanted concepts. An unknown one raises an error about `part`."""
    positions = {name.casefold(): position for position, name in enumerate(names)}
    for name in wanted:
        if tidy(name).casefold() not in positions:
            raise UaceError("unknown_concept", f"The concept list has no {name[:120]!r}.{suggest(name, names)}", part)
    return list(dict.fromkeys(positions[tidy(name).casefold()] for name in wanted))


def place_of(wanted: str, names: Sequence[str]) -> int | None:
    """Return the index of `wanted` in `names`, ignoring case and extra spaces, or None."""
    typed = [tidy(name).casefold() for name in names]
    return typed.index(key) if (key := tidy(wanted).casefold()) in typed else None


def find_subject(
    rule: Rule, edits: Sequence[str], concepts: Sequence[str], tags: Sequence[str], part: str
) -> tuple[Literal["edit", "tag"], int] | None:
    """Return the kind and index of the edit or discovery tag that a rule is about, or None if it is about concepts."""
    edit, tag = (place_of(rule.concept or "", names) for names in (edits, tags))
    if rule.takes_edits and edit is not None:
        return "edit", edit
    if not (rule.subject and rule.concept and (edits or tags)) or place_of(rule.concept, concepts) is not None:
        return None
    if tag is not None and rule.takes_edits and rule.expect != "unchanged":
        return "tag", tag
    if edit is not None:
        detail = (
            f"{rule.concept!r} is an edit, which a rule that expects `{rule.expect}` cannot check. Use "
            "`not_relied_on`, `relied_on`, `accurate`, or `unchanged` with no `measure`."
        )
    elif tag is not None:
        detail = (
            f"{rule.concept!r} is a concept of the audit, which a rule that expects `{rule.expect}` cannot check. Use "
            "`not_relied_on`, `relied_on` or `accurate`, or put it in `concepts`."
        )
    else:
        hint = suggest(rule.concept, [*edits, *concepts, *tags])
        detail = (
            f"No concept or edit is named {rule.concept[:120]!r}.{hint} Check the spelling, or run the job again with "
            "it in `edits` or `concepts`."
        )
    raise UaceError("unknown_concept", detail, part)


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
