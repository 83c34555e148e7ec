"""Reading the labels of a multi-label model, where an image has any number of classes."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from uace.inputs.annotations import VALUE_HEADINGS, annotations_in, value_of
from uace.inputs.table import Table, split_cell
from uace.limits import Limits
from uace.names import tidy
from uace.stats.columns import Flags

_MARKS = {"0", "1", "0.0", "1.0", "True", "False"}
Match = Callable[[Collection[str]], dict[str, int]]


def has_class_columns(table: Table, class_names: Sequence[str]) -> bool:
    return {name.casefold() for name in class_names} <= set(table.headings)


def label_sets_in(
    table: Table, column: int | None, class_names: Sequence[str], match: Match, limits: Limits
) -> dict[str, Flags]:
    """Return each image's class flags. `column` lists classes in cells or rows. Without it, each class has a column."""
    known = {name.casefold() for name in class_names}
    if column is None:
        found = annotations_in(table, class_names, limits)
        return dict(zip(found.images, found.values >= 0.5, strict=True))
    listed: dict[str, list[str]] = {}
    marks = table.column(*VALUE_HEADINGS)
    for line, image, (cell, *mark) in table.cells([column] if marks is None else [column, marks]):
        if mark and not value_of(mark[0]) >= 0:
            raise table.invalid(f"have {mark[0][:40]!r} in row {line}. Write 0 or 1.")
        entries = [] if mark and value_of(mark[0]) < 0.5 else list(split_cell(tidy(cell), known))
        if len(entries) > 1 and set(entries) <= _MARKS and (len(class_names) == 2 or sorted(entries) != ["0", "1"]):
            if sorted(entries) == ["0", "1"] or len(entries) != len(class_names):
                raise table.invalid(
                    f"have {cell[:40]!r} in row {line}, which could be class indices or 0/1 flags. Write class names."
                )
            entries = [name for name, word in zip(class_names, entries, strict=True) if word[0] in "1T"]
        listed.setdefault(image, []).extend(entries)
        limits.check_limit("max_images", len(listed), "images or more", table.part)
    if not any(listed.values()):
        raise table.invalid("give no image any class. Fill the column `label`.")
    index_of = match(dict.fromkeys(name for names in listed.values() for name in names))
    classes = len(class_names)
    return {
        image: np.bincount([index_of[name] for name in names], minlength=classes) > 0 for image, names in listed.items()
    }
