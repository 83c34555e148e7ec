"""Matching the concept names that users type to those of a list."""

import re
import unicodedata
from collections.abc import Sequence

from uace.errors import UaceError, suggest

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
