"""The labels: a table with the columns `image` and `label`."""

from typing import BinaryIO

from uace.inputs.table import Table
from uace.inputs.tables import open_table
from uace.limits import Limits
from uace.names import tidy

LABEL_HEADINGS = ("label", "labels", "class")


def read_labels(file: BinaryIO, limits: Limits) -> dict[str, str]:
    with open_table(file, "labels", limits) as table:
        return labels_in(table, limits)


def labels_in(table: Table, limits: Limits) -> dict[str, str]:
    """Return each image's label as it was written. `metadata.py` reads the other columns."""
    if (column := table.column(*LABEL_HEADINGS)) is None:
        raise table.invalid("need one column headed `image` and one headed `label`. Concepts go in `annotations`.")
    labels: dict[str, str] = {}
    for line, image, (cell,) in table.cells([column]):
        if not (label := tidy(cell)):
            raise table.invalid(f"have no label in row {line}. Add it.")
        if labels.setdefault(image, label) != label:
            raise table.invalid(
                f"list {image!r} again in row {line}, with another label. Keep one row or, if an image can have "
                "several classes, set `model.task` to `multi_label`."
            )
        limits.check_limit("max_images", len(labels), "images or more", table.part)
    return labels
