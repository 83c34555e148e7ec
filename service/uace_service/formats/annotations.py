"""The annotations: a CSV with an `image` column and one column a concept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from uace.contract.options import Options
from uace.errors import UaceError, quote_some, suggest
from uace.names import tidy
from uace_service.formats.image_names import match_names, normalise
from uace_service.formats.text import LINES_SEARCHED_FOR_HEADER, find_header, read_text, rows
from uace_service.settings import Settings

_WORDS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}


@dataclass(frozen=True)
class Annotations:
    images: list[str]
    values: NDArray[np.float64]
    """Each image's value for each annotated concept, (len(images), len(positions))."""
    positions: list[int]
    """The positions of the annotated concepts in the concept list."""

    def for_images(self, images: Sequence[str]) -> NDArray[np.float64]:
        return self.values[match_names(images, self.images, "annotations")]


def must_be_complete(options: Options) -> bool:
    """Return whether every concept needs annotations, because a method will read them. Gates can do with a few."""
    return options.concept_source == "annotations" or bool({"simple", "tcav"} & set(options.methods))


def read_annotations(
    file: BinaryIO, concepts: Sequence[str], settings: Settings, *, complete: bool = True
) -> Annotations:
    """Read the columns that `concepts` names: all of them, or if not `complete` one at least. Others are ignored."""
    with read_text(file, "annotations") as stream:
        top = list(islice(stream, LINES_SEARCHED_FOR_HEADER))
        found = find_header(top, lambda cell: cell == "image")
        if not found:
            raise _invalid("have no column headed `image`. Start with a row such as `image,wing,wheel`.")
        header_line, delimiter, image_column = found
        table = rows(chain(top[header_line:], stream), delimiter)
        header = [tidy(cell).casefold() for cell in next(table)]
        headed = set(header)
        positions = [at for at, name in enumerate(concepts) if complete or name.casefold() in headed]
        concepts = [concepts[at] for at in positions] or concepts
        columns = _concept_columns(header, concepts)
        last_used = max(image_column, *columns)

        by_image: dict[str, NDArray[np.float64]] = {}
        for line, row in enumerate(table, header_line + 2):
            if not "".join(row).strip():
                continue
            # Spare cells may come from a split value. That shows only if it pushes a filled cell out.
            spare = row[len(header) :]
            if len(row) <= last_used or "".join(spare).strip() or (spare and last_used < len(header) - 1):
                raise _invalid(
                    f"have {len(row)} cells in row {line} and {len(header)} in the header. Fill every "
                    f"column, and put quotes around a cell that holds {delimiter!r}."
                )
            image = normalise(row[image_column])
            if not image:
                raise _invalid(f"have no image name in row {line}. Add it or remove the row.")
            values = np.array([_value(row[column]) for column in columns])
            if (bad := np.flatnonzero(~((values >= 0) & (values <= 1)))).size:
                raise _invalid(
                    f"have {row[columns[bad[0]]][:40]!r} in row {line}, column {concepts[bad[0]]!r}. "
                    "Write a number from 0 to 1, TRUE or FALSE; an empty cell is not taken for 0."
                )
            if not np.array_equal(by_image.setdefault(image, values), values):
                raise _invalid(f"list {image!r} again in row {line}, with other values. Keep one row.")
            settings.check_limit("max_images", len(by_image), "images or more", "annotations")
    if not by_image:
        raise _invalid("have no rows under the header. Add one row an image.")
    return Annotations(list(by_image), np.array(list(by_image.values())), positions)


def _concept_columns(header: list[str], concepts: Sequence[str]) -> list[int]:
    places: dict[str, list[int]] = {}
    for column, name in enumerate(header):
        places.setdefault(name, []).append(column)
    if missing := [name for name in concepts if name.casefold() not in places]:
        raise _invalid(
            f"have no column for {quote_some(missing)}. Add the columns, or take the names off the concept list. "
            f"As the concept source, or for `simple` or `tcav`, they need all; otherwise one."
            f"{suggest(missing[0].casefold(), header)}"
        )
    if repeated := [name for name in (*concepts, "image") if len(places[name.casefold()]) > 1]:
        raise _invalid(f"have more than one column for {quote_some(repeated)}. Keep one of each.")
    return [places[name.casefold()][0] for name in concepts]


@lru_cache(maxsize=1024)
def _value(cell: str) -> float:
    """Parse a cell as a number, or return NaN if it is none. Below 1, a comma can only be a decimal sign."""
    text = tidy(cell).casefold().replace(",", ".")
    if text in _WORDS:
        return _WORDS[text]
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return math.nan


def _invalid(problem: str) -> UaceError:
    return UaceError("invalid_annotations", f"The annotations {problem}", "annotations")
