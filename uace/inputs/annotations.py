"""Reading annotations: each image's value for each concept, in wide format or in long format."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from uace.contract.options import Options
from uace.contract.report import Notice
from uace.errors import quote_some, suggest
from uace.inputs.categories import SEPARATOR, Column, ColumnReader, never_concepts, reasons, spelling
from uace.inputs.concepts import without_marker
from uace.inputs.image_names import candidates, match_names
from uace.inputs.table import TARGET_HEADINGS, Table, heading, split_cell
from uace.inputs.tables import open_table
from uace.limits import Limits
from uace.names import tidy

_WORDS = dict.fromkeys(("true", "yes", "y", "present"), 1.0) | dict.fromkeys(("false", "no", "n", "absent"), 0.0)
CONCEPT_HEADINGS = ("concept", "attribute", "tag")
VALUE_HEADINGS = ("value", "present", "is_present", "presence", "confidence")
_HOW_TO_WRITE = "Write a number from 0 to 1, TRUE or FALSE; an empty cell does not count as 0."


@dataclass(frozen=True)
class Annotations:
    images: list[str]
    values: NDArray[np.float64]
    """Each image's value for each annotated concept, (len(images), len(positions))."""
    positions: list[int]
    """The positions of the annotated concepts in the concept list."""
    concepts: list[str]
    """The names of the annotated concepts."""
    lists_presence: bool = False
    """Whether the rows say only what is present, so that an image without one has none of the concepts."""
    warnings: list[Notice] = field(default_factory=list)
    are_the_list: bool = False
    """Whether `concepts` is the job's concept list: it has none, or its list names a column of words."""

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


def read_annotations(
    file: BinaryIO, concepts: Sequence[str], limits: Limits, options: Options | None = None, images: Sequence[str] = ()
) -> Annotations:
    with open_table(file, "annotations", limits, images) as table:
        return annotations_in(table, concepts, limits, options)


def annotations_in(
    table: Table, concepts: Sequence[str], limits: Limits, options: Options | None = None
) -> Annotations:
    """Read the annotations of `concepts`, or of every concept in the table if `concepts` is empty.

    The table must have all of `concepts`, unless the job's `options` show that one is enough.
    """
    complete = options is None or must_be_complete(options)
    names = table.column(*CONCEPT_HEADINGS)
    if names is not None and set(table.headings).isdisjoint(map(heading, concepts)):
        return _from_long(table, names, concepts, complete, limits)
    if concepts:
        return _listed_columns(table, concepts, complete, options or Options(), limits)
    return _all_columns(table, options or Options(), limits)


def holds_words(cells: Sequence[str]) -> bool:
    """Return whether at least half of a column's filled cells are something else than a concept's values."""
    counts = Counter(cells)
    words = sum(count for cell, count in counts.items() if math.isnan(value_of(cell)) and spelling(cell))
    return words > 0 and words >= sum(count for cell, count in counts.items() if not math.isnan(value_of(cell)))


def _all_columns(table: Table, options: Options, limits: Limits) -> Annotations:
    """Read a table in wide format as the concept list. A column of words gives a concept for each of its values."""
    reader = ColumnReader(table, lambda _, cells: holds_words(cells), options, limits)
    unnamed = [*never_concepts(table, options), *(TARGET_HEADINGS if table.part == "dataset" else ())]
    columns = [at for at, name in enumerate(table.headings) if name not in unnamed]
    images, values, used = _read_columns(reader.table, columns, limits, keep_all=False)
    names = [tidy(table.header[at]) for at in used]
    _find(table, names, names, complete=True)

    worded, why = reader.finish()
    taken = set(map(heading, names))
    for column in worded:
        if column.is_named_like_a_label(options.model.class_names or []):
            why[column.name] = "named like the label"
        elif _blank_image(column):
            why[column.name] = "blank cells, which only an audit's findings and rules allow"
        elif len(names) + len(column.values) > limits.max_concepts:
            why[column.name] = "too many concepts"
        elif taken.isdisjoint(map(heading, [column.name, *column.concepts])):
            names += column.concepts
            values = np.hstack([values, column.for_images(images)])
            taken |= set(map(heading, [column.name, *column.concepts]))
    others = [tidy(name) for at, name in enumerate(table.header) if at != table.image_column]
    left_out = {name: why.get(name, "no concept's values") for name in others if name and heading(name) not in taken}
    if not names and not (options.discover and worded):
        found = reasons(left_out) or quote_some(table.header)
        raise table.invalid(f"have no concept column, only {found}. {_HOW_TO_WRITE}")
    detail = f"Columns that were left out of the concept list: {reasons(left_out)}."
    warnings = [Notice(code="input_unused", detail=detail)] if left_out else []
    return Annotations(images, values, list(range(len(names))), names, warnings=warnings, are_the_list=True)


def _listed_columns(
    table: Table, concepts: Sequence[str], complete: bool, options: Options, limits: Limits
) -> Annotations:
    """Read the listed concepts from a table in wide format.

    The list may name a value of a column of words, as `sex=male` or just `male`. If the annotations are the concept
    source, it may name the column, which then stands for all of its values.
    """
    listed = set(map(heading, concepts))
    places = [at for at, name in enumerate(table.headings) if listed & {name, without_marker(name)}]
    unmatched = listed - {form for name in table.headings for form in (name, without_marker(name))}
    whole = listed if options.concept_source == "annotations" else set()
    asked = whole | {name.partition(SEPARATOR)[0] for name in unmatched if SEPARATOR in name}

    def wants(name: str, cells: list[str]) -> bool:
        may_have_one = bool(unmatched) and heading(name) not in listed
        return (heading(name) in asked or may_have_one) and holds_words(cells)

    reader = ColumnReader(table, wants, options.model_copy(update={"cluster_by": None}), limits)
    images, values, used = _read_columns(reader.table, sorted(set(places) - reader.places), limits, keep_all=True)
    offered = [table.header[at] for at in used]
    worded, why = reader.finish()
    if why := {name: reason for name, reason in why.items() if heading(name) in asked}:
        raise table.invalid(f"have a listed column that gives no concepts: {reasons(why)}. {_HOW_TO_WRITE}")
    expanded = {}
    for column in worded:
        new = {name: at for at, name in enumerate(column.concepts) if heading(name) not in table.headings}
        bare = {name: at for at, name in enumerate(column.values) if heading(name) in unmatched}
        blank = _blank_image(column)
        if heading(column.name) not in asked and (not bare or (blank and not complete)):
            continue
        if blank:
            raise table.invalid(f"have no {column.name!r} for {blank!r}. Fill it in; a blank does not count as absent.")
        offered += [*new, *bare]
        values = np.hstack([values, column.for_images(images)[:, [*new.values(), *bare.values()]]])
        if heading(column.name) in whole:
            expanded[heading(column.name)] = [name for name in column.concepts if heading(name) not in listed]
    concepts = [name for entry in concepts for name in expanded.get(heading(entry), [entry])]
    positions, places = _find(table, offered, concepts, complete)
    annotated = [concepts[at] for at in positions]
    return Annotations(images, values[:, places], positions, annotated, are_the_list=bool(expanded))


def _blank_image(column: Column) -> str | None:
    return column.images[column.codes.argmin()] if column.codes.min() < 0 else None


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


def _from_long(table: Table, names: int, concepts: Sequence[str], complete: bool, limits: Limits) -> Annotations:
    """Read long format: one row for each image and concept. Without a value column, a row means "present"."""
    numbers = table.column(*VALUE_HEADINGS)
    others = [name for at, name in enumerate(table.header) if at not in (names, table.image_column) and name.strip()]
    if numbers is None and others:
        raise table.invalid(
            f"have one row per image and concept, and also the columns {quote_some(others)}. Name the column of "
            "values `value`. If the rows list only what is present, remove the other columns."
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
    are_the_list = not concepts
    if not (concepts := concepts or sorted(spelt.values())):
        raise table.invalid("name no concept. Add one row per image and concept.")
    positions, places = _find(table, list(spelt.values()), concepts, complete)
    keys = np.array(list(spelt), object)[places].tolist()
    lists_presence = all(value == 1 for own in by_image.values() for value in own.values())
    for image, own in by_image.items():
        if not lists_presence and (lacking := [spelt[key] for key in keys if key not in own]):
            raise table.invalid(
                f"have no row for {image!r} and {quote_some(lacking)}. A missing one does not count as 0."
            )
    values = np.array([[own.get(key, 0.0) for key in keys] for own in by_image.values()])
    annotated = [concepts[at] for at in positions]
    return Annotations(list(by_image), values, positions, annotated, lists_presence, are_the_list=are_the_list)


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
            "Annotations must cover every concept if they are the concept source or you run `simple` or `tcav`, and "
            f"otherwise at least one.{suggest(missing[0].casefold(), {*exact, *table.headings})}"
        )
    if repeated := [name for name in wanted if len(places[name.casefold()]) > 1]:
        raise table.invalid(f"have more than one column for {quote_some(repeated)}. Keep one, or list `column=value`.")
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
