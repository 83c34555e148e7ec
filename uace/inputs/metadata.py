"""An audit's metadata: the categorical columns of the annotations, the labels and the dataset's own table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from uace.contract.options import Options
from uace.errors import UaceError
from uace.inputs.annotations import CONCEPT_HEADINGS, holds_words, needs_annotations
from uace.inputs.categories import Column, ColumnReader
from uace.inputs.dataset import Dataset
from uace.inputs.files import Files
from uace.inputs.table import Table, heading
from uace.inputs.tables import open_table
from uace.limits import Limits

_Open = Callable[[], AbstractContextManager[Table]]


@dataclass
class Metadata:
    columns: list[Column] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each of the other columns gives no concepts, by its name."""
    faults: list[str] = field(default_factory=list)
    """Why a whole table could not be read."""
    parts: set[str] = field(default_factory=set)
    """The parts that `columns` came from."""

    @property
    def concepts(self) -> list[str]:
        return [name for column in self.columns for name in column.concepts]


def read_metadata(
    files: Files, dataset: Dataset | None, images: Sequence[str], options: Options, limits: Limits
) -> Metadata:
    """Read the metadata. It is optional, so a fault never raises. Of two columns with one name, the first is used."""
    found = Metadata()

    def wants(name: str, cells: list[str], *, only_words: bool) -> bool:
        if any(heading(name) == heading(column.name) for column in found.columns):
            return False
        return not only_words or (heading(name) not in CONCEPT_HEADINGS and holds_words(cells))

    for opened, is_annotations in _tables(files, dataset, images, options, limits):
        try:
            with opened() as table:
                reader = ColumnReader(table, partial(wants, only_words=is_annotations), options, limits)
                columns, left_out = reader.finish()
        except UaceError as error:
            found.faults.append(error.detail)
            continue
        found.columns += columns
        found.left_out |= left_out
        if columns:
            found.parts.add(table.part)
    used = {heading(column.name) for column in found.columns}
    found.left_out = {name: why for name, why in found.left_out.items() if heading(name) not in used}
    return found


def _tables(
    files: Files, dataset: Dataset | None, images: Sequence[str], options: Options, limits: Limits
) -> Iterator[tuple[_Open, bool]]:
    """Yield a way to open each table, and whether it is the annotations, whose columns of 0 to 1 are concepts already.

    The annotations come first, because a rule on one of their concepts is judged on them.
    """
    own = dataset.table if dataset else None
    gives_annotations = "annotations" not in files and needs_annotations(options)
    if "annotations" in files:
        yield partial(open_table, files["annotations"], "annotations", limits, images), True
    if own and gives_annotations:
        yield lambda: nullcontext(own()), True
    if "labels" in files:
        yield partial(open_table, files["labels"], "labels", limits, images), False
    if own and not gives_annotations:
        yield lambda: nullcontext(own()), False
