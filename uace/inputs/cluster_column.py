"""The column that `cluster_by` names, in the labels or else in the dataset's metadata."""

from collections.abc import Sequence
from typing import BinaryIO

from uace.errors import UaceError, quote_some
from uace.inputs.dataset import Dataset
from uace.inputs.table import Table, heading
from uace.inputs.tables import open_table
from uace.limits import Limits


def read_cluster_column(
    name: str, labels: BinaryIO | None, dataset: Dataset | None, images: Sequence[str], limits: Limits
) -> tuple[str, dict[str, str]]:
    """Return which input has the column (`labels` or `dataset`), and each image's value in the column."""
    offered: list[str] = []
    if labels:
        with open_table(labels, "labels", limits, images) as table:
            if (column := table.column(heading(name))) is not None:
                return "labels", _values(table, column, limits)
            offered += table.header
    if dataset and dataset.table:
        table = dataset.table()
        if (column := table.column(heading(name))) is not None:
            return "dataset", _values(table, column, limits)
        offered += table.header
    found = f"The columns are {quote_some(offered, 20)}." if offered else "The job has neither."
    detail = (
        f"`cluster_by` must name a column of `labels` or of the dataset's metadata, and {name!r} is not one. {found}"
    )
    raise UaceError("invalid_options", detail, "options")


def _values(table: Table, column: int, limits: Limits) -> dict[str, str]:
    name, values = table.header[column], dict[str, str]()
    for line, image, (cell,) in table.cells([column]):
        if not (value := heading(cell)):
            raise table.invalid(
                f"have no {name!r} in row {line}. If the image belongs to no group, give it a value of its own."
            )
        if values.setdefault(image, value) != value:
            raise table.invalid(f"list {image!r} again in row {line}, with another {name!r}. Keep one.")
        limits.check_limit("max_images", len(values), "images or more", table.part)
    return values
