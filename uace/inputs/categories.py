"""Categorical columns of a table. The column `site` gives one concept for each value: `site=A`, `site=B`."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from uace.contract.options import Options
from uace.errors import quote_some
from uace.inputs.image_names import candidates, normalise
from uace.inputs.table import LABEL_HEADINGS, ROW_NUMBER_HEADINGS, TARGET_HEADINGS, Row, Table, heading
from uace.limits import Limits
from uace.names import composed, is_a_name, tidy
from uace.stats.columns import Floats

SEPARATOR = "="
MOST_WORDS = 30
MOST_NUMBERS = 10
_LONGEST = 80
_UNKNOWN = {"", "?", "-", "--", "na", "n/a", "<na>", "nan", "null", "unknown", "missing", "no answer"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*|\.\d+)(e[+-]?\d+)?%?", re.IGNORECASE)
# A heading is of one of these kinds if it has no other words but `_FILLERS`: `patient_id` is, and `patient_sex` is not.
_FILLERS = {"id", "uid", "code", "name", "no", "nr", "num", "number", "idx", "index", "true", "is", "has", "instance"}
_IDENTIFIERS = {"patient", "subject", "participant", "person", "case", "study", "series", "pid", "mrn", "accession"}
_FILES = {"image", "mask", "file", "filename", "filepath", "path", "url"}
_LABELS = {*LABEL_HEADINGS, *TARGET_HEADINGS, "gt", "ground", "truth", "diagnosis", "dx", "finding", "category"}
_OUTPUTS = {"pred", "predicted", "prediction", "correct"}

ONE_VALUE = "fewer than two values"
_IDENTIFIES = "identifiers or free text"


@dataclass(frozen=True)
class Column:
    name: str
    values: list[str]
    images: list[str]
    codes: NDArray[np.int8]
    """Each listed image's index in `values`, or −1 if its value is unknown."""

    @property
    def concepts(self) -> list[str]:
        return [f"{self.name}{SEPARATOR}{value}" for value in self.values]

    def for_images(self, images: Sequence[str]) -> Floats:
        """Return whether each image has each value, (N, values). A row of NaN marks an image whose value is unknown.

        That includes an image with no row of its own in the table.
        """
        found = candidates(images, self.images)
        claims = Counter(chain.from_iterable(found))
        own = np.array([self.codes[rows[0]] if len(rows) == 1 and claims[rows[0]] == 1 else -1 for rows in found])
        return np.where(own[:, None] < 0, np.nan, own[:, None] == np.arange(len(self.values)))

    def is_named_like_a_label(self, class_names: Iterable[str]) -> bool:
        """Return whether the heading or the values suggest the label, as in `class_id`, `is_cat` or `animal=cat`."""
        classes = {" ".join(_words(name)) for name in class_names if not name.isdecimal()}
        if _is_only(self.name, _LABELS | set(" ".join(classes).split())):
            return True
        return any(" ".join(_words(value)) in classes for value in self.values)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _is_only(name: str, kind: set[str]) -> bool:
    words = set(_words(name))
    return bool(words & kind) and words <= kind | _FILLERS


def spelling(cell: str) -> str:
    """Return the value in a cell, or "" if it is unknown. `1.0` is `1`, and `1,5` is `1.5`."""
    text = tidy(cell)
    if text.casefold() in _UNKNOWN or _SPREADSHEET_ERROR.fullmatch(text):
        return ""
    if _NUMBER.fullmatch(plain := composed(text, "NFKC")):
        text = plain
    if re.fullmatch(r"-?\d(\.\d+)?[eE][+-]\d\d", text):
        text = str(float(text))
    text = re.sub(r"^(-?\d+),(\d{1,2})$", r"\1.\2", text)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def never_concepts(table: Table, options: Options) -> list[str]:
    """Return the headings of the row numbers, the images and the labels."""
    labels = [*LABEL_HEADINGS, heading(options.label_column or "")]
    return [*ROW_NUMBER_HEADINGS, table.headings[table.image_column], *labels]


def is_an_output(name: str) -> bool:
    """Return whether a heading is like `prediction` or `predicted_class`."""
    return bool(_OUTPUTS & set(_words(name))) and _is_only(name, _OUTPUTS | _LABELS)


def _key(value: str) -> str:
    """Return what all spellings of a value share: `Male`, `male.` and `ｍａｌｅ` are one."""
    return composed(value, "NFKC").casefold().removesuffix(".")


class ColumnReader:
    """Collects a table's categorical columns while the rows of `self.table` are read, since rows come only once.

    `wants` chooses the columns, given each one's name and its first cells. The labels and `cluster_by` are no concepts.
    """

    def __init__(self, table: Table, wants: Callable[[str, list[str]], bool], options: Options, limits: Limits) -> None:
        self._limits = limits
        self._images: list[str] = []
        self._cells: dict[int, list[str]] = {}
        self._left_out: dict[int, str] = {}
        first, table = table.peek()
        self.table = replace(table, rows=self._collected(table.rows))
        counts = Counter(table.headings)
        unnamed = never_concepts(table, options)
        for at, name in enumerate(map(tidy, table.header)):
            cells = [_cell(row, at) for _, row in first]
            if heading(name) in unnamed or not wants(name, cells):
                continue
            if counts[heading(name)] > 1:
                self._left_out[at] = "several columns have that heading"
            elif heading(name) == heading(options.cluster_by or ""):
                self._left_out[at] = "used for `cluster_by`"
            elif why := _by_heading(name) or _by_values({_key(spelling(cell)) for cell in cells}):
                self._left_out[at] = why
            else:
                self._cells[at] = []

    @property
    def places(self) -> set[int]:
        """The indices of the columns that were wanted, whether or not they turn out to be categorical."""
        return {*self._cells, *self._left_out}

    def _collected(self, rows: Iterable[Row]) -> Iterator[Row]:
        names = self.table.image_column
        distinct = set()
        for line, row in rows:
            if self._cells:
                self._images.append(image := normalise(_cell(row, names)))
                distinct.add(image)
                self._limits.check_limit("max_images", len(distinct), "images or more", self.table.part)
            for at, cells in self._cells.items():
                cells.append(sys.intern(_cell(row, at)))
            yield line, row

    def finish(self) -> tuple[list[Column], dict[str, str]]:
        """Read any remaining rows. Return the categorical columns and, by name, why each other one is left out."""
        for _ in self.table.rows if self._cells else ():
            pass
        columns = []
        left_out = {}
        for at in sorted(self.places):
            name = tidy(self.table.header[at])
            found = self._left_out.get(at) or _column(name, self._images, self._cells[at])
            if isinstance(found, Column):
                columns.append(found)
            else:
                left_out[name] = found
        return columns, left_out


def _cell(row: Sequence[str], at: int) -> str:
    return row[at] if at < len(row) else ""


def _by_heading(name: str) -> str | None:
    if not is_a_name(name) or len(name) > _LONGEST:
        return "a heading that cannot be a name"
    if _is_only(name, _IDENTIFIERS | _FILES | {"id", "uid", "index"}):
        return _IDENTIFIES
    if is_an_output(name):
        return "a model's output"
    return None


def _by_values(distinct: set[str]) -> str | None:
    values = distinct - {""}
    if sum(bool(_NUMBER.fullmatch(value)) for value in values) > MOST_NUMBERS:
        return f"over {MOST_NUMBERS} different numbers"
    if len(values) > MOST_WORDS:
        return f"over {MOST_WORDS} different values"
    if not all(is_a_name(value) and len(value) <= _LONGEST for value in values):
        return _IDENTIFIES
    return None


def _column(name: str, images: Sequence[str], cells: Sequence[str]) -> Column | str:
    """Return the column, or the reason why it is not categorical. A value is spelt as it most often is."""
    spellings: Counter[str] = Counter()
    keys = {}
    for cell, count in Counter(cells).items():
        spellings[spelling(cell)] += count
        keys[cell] = _key(spelling(cell))
    if why := _by_values(set(keys.values())):
        return why
    by_image: dict[str, str] = {}
    for image, cell in zip(images, cells, strict=True):
        by_image[image] = by_image.get(image) or keys[cell]
        if keys[cell] not in ("", by_image[image]):
            return "several values for one image"
    values: dict[str, str] = {}
    for text in sorted(filter(_key, spellings), key=lambda text: (-spellings[text], text)):
        values.setdefault(_key(text), text)
    if len(values) < 2:
        return ONE_VALUE
    if 2 * len(values) > sum(map(bool, by_image.values())):
        return "nearly one value an image"
    codes = {key: code for code, key in enumerate(sorted(values))}
    own = np.array([codes.get(key, -1) for key in by_image.values()], np.int8)
    return Column(name, [values[key] for key in codes], list(by_image), own)


def reasons(left_out: Mapping[str, str]) -> str:
    """List columns by the reason why they are left out: `'id', 'path' (identifiers or free text); 'age' (...)`."""
    by_reason = defaultdict(list)
    for name, why in left_out.items():
        by_reason[why].append(name)
    return "; ".join(f"{quote_some(names)} ({why})" for why, names in by_reason.items())
