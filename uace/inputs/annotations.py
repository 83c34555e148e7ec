"""Reading annotations: each image's value for each concept, in wide format or in long format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from uace.contract.options import Options
from uace.contract.report import Notice
from uace.errors import quote_some, suggest
from uace.inputs.concepts import without_marker
from uace.inputs.image_names import candidates, match_names
from uace.inputs.table import Table, heading, split_cell
from uace.inputs.tables import open_table
from uace.limits import Limits
from uace.names import tidy

_WORDS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
_CONCEPT_HEADINGS = ("concept", "attribute", "tag")
VALUE_HEADINGS = ("value", "present", "is_present", "presence", "confidence")
_NO_CONCEPT = ("", "unnamed: 0", "label", "labels", "class")
_HOW_TO_WRITE = "Write a number from 0 to 1, TRUE or FALSE; an empty cell is not taken for 0."


@dataclass(frozen=True)
class Annotations:
    images: list[str]
    values: NDArray[np.float64]
    """Each image's value for each annotated concept, (len(images), len(positions))."""
    positions: list[int]
    """The positions of the annotated concepts in the concept list."""
    concepts: list[str]
    """The names of the annotated concepts. A job without a concept list uses these as its list."""
    lists_presence: bool = False
    """Whether the rows say only what is present, so that an image without one has none of the concepts."""
    warnings: list[Notice] = field(default_factory=list)

    def listed(self, images: Sequence[str]) -> list[int]:
        """Return the indices of the images that need a row: all, unless the table lists only what is present."""
        found = [at for at, rows in enumerate(candidates(images, self.images)) if rows] if self.lists_presence else []
        return found or list(range(len(images)))

    def for_images(self, images: Sequence[str]) -> NDArray[np.float64]:
        values = np.zeros((len(images), len(self.positions)))
        listed = self.listed(images)
        values[listed] = self.values[match_names([images[at] for at in listed], self.images, "annotations")]
        return values


def needs_annotations(options: Options) -> bool:
    """Return whether the job requires annotations. Without that part, they are read from the dataset's metadata."""
    return options.concept_source == "annotations" or "simple" in options.methods


def must_be_complete(options: Options) -> bool:
    """Return whether every concept must be annotated, because a method uses all. A gate needs only those it names."""
    return options.concept_source == "annotations" or bool({"simple", "tcav"} & set(options.methods))


def read_annotations(file: BinaryIO, concepts: Sequence[str], limits: Limits, *, complete: bool = True) -> Annotations:
    with open_table(file, "annotations", limits) as table:
        return annotations_in(table, concepts, limits, complete=complete)


def annotations_in(table: Table, concepts: Sequence[str], limits: Limits, *, complete: bool = True) -> Annotations:
    """Read the annotations of `concepts`, or of every concept in the table if `concepts` is empty.

    With `complete`, the table must have all of `concepts`. Otherwise one is enough.
    """
    names = table.column(*_CONCEPT_HEADINGS)
    if names is not None and set(table.headings).isdisjoint(map(heading, concepts)):
        return _from_long(table, names, concepts, complete, limits)
    return _from_wide(table, concepts, complete, limits)


def _from_wide(table: Table, concepts: Sequence[str], complete: bool, limits: Limits) -> Annotations:
    """Read a table in wide format, which has one column for each concept."""
    if concepts:
        positions, columns = _find(table, table.header, concepts, complete)
    else:
        unnamed = [*_NO_CONCEPT, table.headings[table.image_column]]
        positions = []
        columns = [at for at, name in enumerate(table.headings) if name not in unnamed]

    images, values, used = _read_columns(table, columns, limits, keep_all=bool(concepts))
    if concepts:
        return Annotations(images, values, positions, [concepts[at] for at in positions])
    return _as_the_list(table, [tidy(table.header[at]) for at in used], images, values, used)


def _read_columns(
    table: Table, columns: list[int], limits: Limits, *, keep_all: bool
) -> tuple[list[str], NDArray[np.float64], list[int]]:
    """Return the images, their values and the columns used. Unless `keep_all`, mostly invalid columns are dropped."""
    by_image: dict[str, NDArray[np.float64]] = {}
    faults: dict[int, tuple[int, str]] = {}
    # For each column, valid cells minus invalid ones. Blanks count as neither.
    fitting = np.zeros(len(columns), np.intp)
    has_minus_one: dict[int, tuple[int, str]] = {}
    zeros = 0  # The number of zeros in the whole table. A column of row numbers accounts for one.

    def counted(row: tuple[int, Sequence[str]]) -> tuple[int, Sequence[str]]:
        nonlocal zeros
        zeros += row[1].count("0") + row[1].count("0.0")
        return row

    for line, image, cells in replace(table, rows=map(counted, table.rows)).cells(columns):
        values = np.array([value_of(cell) for cell in cells])
        fitting += ~np.isnan(values)
        for at in np.flatnonzero(~(values >= 0)).tolist():
            if values[at] == -1:
                has_minus_one.setdefault(at, (line, cells[at]))
                continue
            faults.setdefault(at, (line, cells[at]))
            if cells[at].strip():
                fitting[at] -= 1
        if not np.array_equal(by_image.setdefault(image, values), values, equal_nan=True):
            raise table.invalid(f"list {image!r} again in row {line}, with other values. Keep one row.")
        limits.check_limit("max_images", len(by_image), "images or more", table.part)

    kept = [at for at in range(len(columns)) if keep_all or fitting[at] > 0]
    matrix = np.array(list(by_image.values()))[:, kept]
    # -1 means "absent" only in a table of ±1. In a table that also has zeros, it could mean "uncertain".
    is_plus_minus_one = zeros < 2 and (np.abs(matrix[~np.isnan(matrix)]) == 1).all()
    if not is_plus_minus_one:
        faults = has_minus_one | faults
    if found := [(*faults[at], at) for at in kept if at in faults]:
        line, cell, at = min(found)
        raise table.invalid(
            f"have {cell[:40]!r} in row {line}, column {tidy(table.header[columns[at]])!r}. {_HOW_TO_WRITE}"
        )
    return list(by_image), matrix.clip(0), [columns[at] for at in kept]


def _as_the_list(
    table: Table, names: list[str], images: list[str], values: NDArray[np.float64], used: list[int]
) -> Annotations:
    if not names:
        raise table.invalid(f"have no column of a concept, only {quote_some(table.header)}. {_HOW_TO_WRITE}")
    _find(table, names, names, complete=True)
    skipped = {*used, table.image_column}
    others = [name for at, name in enumerate(table.header) if at not in skipped and name.strip()]
    detail = f"Columns that hold no concept's values, and so were left out: {quote_some(others)}."
    warnings = [Notice(code="input_unused", detail=detail)] if others else []
    return Annotations(images, values, list(range(len(names))), names, warnings=warnings)


def _from_long(table: Table, names: int, concepts: Sequence[str], complete: bool, limits: Limits) -> Annotations:
    """Read long format: one row for each image and concept. Without a value column, a row means "present"."""
    numbers = table.column(*VALUE_HEADINGS)
    others = [name for at, name in enumerate(table.header) if at not in (names, table.image_column) and name.strip()]
    if numbers is None and others:
        raise table.invalid(
            f"have a row an image and concept, and {quote_some(others)} beside. Head the column of values `value`. "
            "If the rows list only what is present, remove the other columns."
        )
    by_image: dict[str, dict[str, float]] = {}
    spelt: dict[str, str] = {}
    for line, image, (name, *cells) in table.cells([names] if numbers is None else [names, numbers]):
        own = by_image.setdefault(image, {})
        value = value_of(cells[0]) if cells else 1.0
        limits.check_limit("max_images", len(by_image), "images or more", table.part)
        if not (key := heading(name)):
            continue  # This row lists an image that has no concept.
        spelt.setdefault(key, tidy(name))
        limits.check_limit("max_concepts", len(spelt), "concepts or more", table.part)
        if not value >= 0:
            raise table.invalid(f"have {cells[0][:40]!r} in row {line}. {_HOW_TO_WRITE}")
        if own.setdefault(key, value) != value:
            raise table.invalid(f"list {image!r} and {name[:120]!r} again in row {line}, with another value. Keep one.")

    _split_lists(by_image, spelt, concepts)
    if not (concepts := concepts or sorted(spelt.values())):
        raise table.invalid("name no concept. Add one row an image and concept.")
    positions, places = _find(table, list(spelt.values()), concepts, complete)
    keys = np.array(list(spelt), object)[places].tolist()
    lists_presence = all(value == 1 for own in by_image.values() for value in own.values())
    for image, own in by_image.items():
        if not lists_presence and (lacking := [spelt[key] for key in keys if key not in own]):
            raise table.invalid(
                f"have no row for {image!r} and {quote_some(lacking)}. A missing one is not taken for 0."
            )
    values = np.array([[own.get(key, 0.0) for key in keys] for own in by_image.values()])
    return Annotations(list(by_image), values, positions, [concepts[at] for at in positions], lists_presence)


def _split_lists(by_image: dict[str, dict[str, float]], spelt: dict[str, str], concepts: Sequence[str]) -> None:
    """Split cells that list several concepts, in place.

    A name may contain a comma, so a cell is split at commas only if one of its pieces is a known concept.
    """
    wanted = set(map(heading, concepts))
    lists = {key: list(split_cell(name, wanted)) for key, name in spelt.items()}
    known = wanted | spelt.keys()
    lists = {
        key: names
        for key, names in lists.items()
        if names != [spelt[key]]
        and (re.search(r"^\[|[|;]", key) or ("," in key and not known.isdisjoint(map(heading, names))))
    }
    for own in by_image.values():
        for key in own.keys() & lists.keys():
            own |= dict.fromkeys(map(heading, lists[key]), own.pop(key))
    for key, names in lists.items():
        del spelt[key]
        spelt |= {heading(name): name for name in names if heading(name) not in spelt}


def _find(table: Table, offered: Sequence[str], concepts: Sequence[str], complete: bool) -> tuple[list[int], list[int]]:
    """Return the indices in `concepts` of the concepts to read, and the index of each in `offered`."""
    exact: dict[str, list[int]] = {}
    for place, name in enumerate(offered):
        exact.setdefault(heading(name), []).append(place)
    places = {without_marker(name): found for name, found in exact.items()} | exact
    positions = [at for at, name in enumerate(concepts) if complete or name.casefold() in places]
    wanted = [concepts[at] for at in positions] or concepts
    if missing := [name for name in wanted if name.casefold() not in places]:
        raise table.invalid(
            f"have no column for {quote_some(missing)}. Add the columns, or take the names off the concept list. "
            f"As the concept source, or for `simple` or `tcav`, they need all; otherwise one."
            f"{suggest(missing[0].casefold(), exact)}"
        )
    if repeated := [name for name in wanted if len(places[name.casefold()]) > 1]:
        raise table.invalid(f"have more than one column for {quote_some(repeated)}. Keep one of each.")
    return positions, [places[name.casefold()][0] for name in wanted]


@lru_cache(maxsize=1024)
def value_of(cell: str) -> float:
    """Parse an annotation: a number from 0 to 1, -1, a percentage or a yes/no word, else NaN. "0,5" means 0.5."""
    text = tidy(cell).casefold().replace(",", ".")
    if text in _WORDS:
        return _WORDS[text]
    try:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan
    return value if 0 <= value <= 1 or value == -1 else math.nan
