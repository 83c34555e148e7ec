"""Reading the labels of a model that picks one class: a column of labels, or a one-hot column for each class."""

from collections.abc import Sequence

from uace.errors import quote_some
from uace.inputs.annotations import annotations_in
from uace.inputs.categories import is_an_output
from uace.inputs.label_matching import by_name
from uace.inputs.table import LABEL_HEADINGS, TARGET_HEADINGS, Table, heading
from uace.limits import Limits
from uace.names import tidy
from uace.results.classes import label_names

NAME_THE_COLUMN = "Name the column of labels with `label_column` (--label-column)"


def stated_column(table: Table, label_column: str | None) -> int | None:
    """Return the column that the option `label_column` names, else the one headed `label`, else None."""
    if label_column is None:
        return table.column(*LABEL_HEADINGS)
    if (column := table.column(heading(label_column))) is None:
        raise table.invalid(f"have no column {label_column!r} for `label_column`, only {quote_some(table.header, 20)}.")
    return column


def labels_in(table: Table, column: int, limits: Limits) -> dict[str, str]:
    """Return each image's label as it was written. `metadata.py` reads the other columns."""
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


def unstated_labels(table: Table, class_names: Sequence[str], limits: Limits) -> dict[str, str] | None:
    """Find the labels in a table that has no `label` column. Return None if nothing in it looks like labels.

    They are one-hot columns that are headed by class names, or the one column that holds only class names or is
    headed `target` or `y`.
    """
    first, table = table.peek()
    others = [at for at, name in enumerate(table.header) if at != table.image_column and not is_an_output(name)]

    def holds_class_names(at: int) -> bool:
        values = {tidy(cell) for _, row in first for cell in row[at : at + 1]} - {""}
        # Any column of flags would match the classes "0" and "1".
        return not all(map(str.isdecimal, values)) and all(by_name(values, class_names).values())

    columns = list(filter(holds_class_names, others))
    if not columns and (marked := _class_columns([tidy(table.header[at]) for at in others], class_names)):
        return _from_one_hot(table, marked, class_names, limits)
    columns += [at for at in others if table.headings[at] in TARGET_HEADINGS and at not in columns]
    if len(columns) > 1:
        raise table.invalid(
            f"could be in any of {quote_some([table.header[at] for at in columns])}. {NAME_THE_COLUMN}."
        )
    return labels_in(table, columns[0], limits) if columns else None


def _class_columns(header: Sequence[str], class_names: Sequence[str]) -> list[str]:
    """Return the headings that name a class. One is not enough, unless the model has one logit."""
    named = [name for name in header if by_name([name], class_names)[name]]
    return named if len(named) >= min(2, len(class_names)) else []


def _from_one_hot(table: Table, columns: list[str], class_names: Sequence[str], limits: Limits) -> dict[str, str]:
    found = annotations_in(table, columns, limits)
    labels = {}
    for image, values in zip(found.images, found.values, strict=True):
        marked = [name for name, value in zip(found.concepts, values, strict=True) if value > 0.5]
        if len(columns) == 1 and not marked:  # The model has one logit, and this image is of its other class.
            marked = [name for name in label_names(class_names) if heading(name) != heading(columns[0])][:1]
        if len(marked) != 1:
            raise table.invalid(
                f"give {image!r} a 1 in {len(marked)} of the columns {quote_some(columns)}. Give it one class or, if "
                "an image can have any number of classes, set `model.task` to `multi_label`."
            )
        labels[image] = marked[0]
    return labels
