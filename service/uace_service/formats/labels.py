"""The labels: a CSV with the columns `image` and `label`."""

from itertools import chain, islice
from typing import BinaryIO

from uace.errors import UaceError
from uace.names import tidy
from uace_service.formats.image_names import normalise
from uace_service.formats.text import LINES_SEARCHED_FOR_HEADER, find_header, read_text, rows
from uace_service.settings import Settings


def read_labels(file: BinaryIO, settings: Settings) -> dict[str, str]:
    """Return each image's label as it was written. Other columns are ignored."""
    labels: dict[str, str] = {}
    with read_text(file, "labels") as stream:
        top = list(islice(stream, LINES_SEARCHED_FOR_HEADER))
        if not (found := find_header(top, lambda cell: cell == "image")):
            raise invalid("have no column headed `image`. Start with the row `image,label`.")
        header_line, delimiter, image_column = found
        table = rows(chain(top[header_line:], stream), delimiter)
        header = [tidy(cell).casefold() for cell in next(table)]
        if header.count("image") != 1 or header.count("label") != 1:
            raise invalid("need one column headed `image` and one headed `label`. Concepts go in `annotations`.")
        label_column = header.index("label")
        for line, row in enumerate(table, header_line + 2):
            if not "".join(row).strip():
                continue
            if len(row) <= max(image_column, label_column) or "".join(row[len(header) :]).strip():
                raise invalid(
                    f"have {len(row)} cells in row {line} and {len(header)} in the header. Fill every "
                    f"column, and put quotes around a cell that holds {delimiter!r}."
                )
            image, label = normalise(row[image_column]), tidy(row[label_column])
            if not image or not label:
                raise invalid(f"have no {'label' if image else 'image name'} in row {line}. Add it.")
            if labels.setdefault(image, label) != label:
                raise invalid(f"list {image!r} again in row {line}, with another label. Keep one row.")
            settings.check_limit("max_images", len(labels), "images or more", "labels")
    if not labels:
        raise invalid("have no rows under the header. Add one row an image.")
    return labels


def invalid(problem: str) -> UaceError:
    return UaceError("invalid_labels", f"The labels {problem}", "labels")
