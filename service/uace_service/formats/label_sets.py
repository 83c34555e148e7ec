"""A multi-label model's labels: any number of classes an image."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np

from uace.names import tidy
from uace.stats.columns import Flags
from uace_service.formats.annotations import annotations_in
from uace_service.formats.labels import LABEL_HEADINGS
from uace_service.formats.table import Table
from uace_service.settings import Settings

Match = Callable[[Collection[str]], dict[str, int]]


def label_sets_in(table: Table, class_names: Sequence[str], match: Match, settings: Settings) -> dict[str, Flags]:
    """Return whether each image has each class, from a column a class, or from cells and rows that list them."""
    if (column := table.column(*LABEL_HEADINGS)) is None:
        found = annotations_in(table, class_names, settings)
        return dict(zip(found.images, found.values >= 0.5, strict=True))
    listed: dict[str, list[str]] = {}
    known = {name.casefold() for name in class_names}
    for line, image, (cell,) in table.cells([column]):
        entries = list(_entries(tidy(cell), known))
        if len(entries) == len(class_names) > 1 and set(entries) <= {"0", "1", "0.0", "1.0", "True", "False"}:
            if sorted(entries) == ["0", "1"]:
                raise table.invalid(f"have {cell[:40]!r} in row {line}, which may be classes or marks. Write names.")
            entries = [name for name, mark in zip(class_names, entries, strict=True) if mark[0] in "1T"]
        listed.setdefault(image, []).extend(entries)
        settings.check_limit("max_images", len(listed), "images or more", table.part)
    index_of, classes = match(dict.fromkeys(name for names in listed.values() for name in names)), len(class_names)
    return {
        image: np.bincount([index_of[name] for name in names], minlength=classes) > 0 for image, names in listed.items()
    }


def _entries(cell: str, known: Collection[str]) -> Iterator[str]:
    """Split a cell into labels. A class's own name may hold a comma or a space."""
    if cell.casefold() in known:
        yield cell
        return
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            yield from [tidy(str(entry)) for entry in json.loads(cell)]
            return
        cell = re.sub(r"^\[|\]$|(?<!\w)'|'(?!\w)", "", cell)  # As pandas writes a list.
    for entry in filter(None, map(tidy, re.split("[|;]" if re.search("[|;]", cell) else ",", cell))):
        words = entry.casefold().split()
        are_all_classes = entry.casefold() not in known and all(word in known or word.isdecimal() for word in words)
        yield from entry.split() if are_all_classes else [entry]
