"""Boxes and polygons from YOLO's text files, one for each image. Of a pose, only the box is used."""

import io
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import yaml

from uace.inputs.archive import Member, read_member
from uace.inputs.masks_shapes import Outlines, Shape, box, coordinates, invalid_masks
from uace.inputs.text import read_text

_CLASS_LISTS = ("classes.txt", "labels.txt")
# Exports include these text files beside the labels. They hold licences and lists of images.
_OTHER_TEXTS = ("license", "licence", "train", "val", "valid", "test", "trainval")
# Tools let a box stick out of its image a little.
_SLACK = 0.25

_Row = tuple[float, ...]


def is_yolo_labels(member: Member) -> bool:
    name = posixpath.basename(member.name).casefold()
    is_other = name in _CLASS_LISTS or name.removesuffix(".txt") in _OTHER_TEXTS or name.startswith("readme")
    return member.suffix == ".txt" and not is_other


def read_yolo(members: Sequence[Member]) -> list[Outlines]:
    """Read every label file of an archive, with the class names of its classes.txt, obj.names or data.yaml."""
    config = _config(members)
    class_names = _class_names(members, config)
    files = {member.name: _rows(member) for member in members if is_yolo_labels(member)}
    rows = [row[1:] for lines in files.values() for row in lines.values()]
    is_pose = "kpt_shape" in config or _are_poses(rows, has_config=bool(config))
    found = []
    for name, lines in files.items():
        shapes = []
        for line, row in lines.items():
            with _as_label(name, line):
                shapes.append(_shape(row[:5] if is_pose else row, class_names))
        found.append(Outlines(name, shapes, in_fractions=True))
    return found


def _config(members: Sequence[Member]) -> dict[str, Any]:
    """Return the dataset's YAML file, which is the one with `names`."""
    for member in members:
        if member.suffix in (".yaml", ".yml"):
            try:
                document = yaml.load(_text(member), yaml.BaseLoader)  # It builds only strings, lists and dicts.
            except (yaml.YAMLError, RecursionError) as error:
                raise invalid_masks(f"{member.name!r} is not readable YAML. Repair it, or leave it out.") from error
            if isinstance(document, dict) and document.keys() & {"names", "kpt_shape"}:
                return document
    return {}


def _class_names(members: Sequence[Member], config: Mapping[str, Any]) -> dict[str, str]:
    for member in members:
        if posixpath.basename(member.name).casefold() in _CLASS_LISTS or member.suffix == ".names":
            return {str(number): line.strip() for number, line in enumerate(_text(member).splitlines())}
    names = config.get("names")
    numbered = names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    return {str(number): name for number, name in numbered if isinstance(name, str)}


@contextmanager
def _as_label(name: str, line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise invalid_masks(
            f"Line {line} of {name!r} is not a YOLO label: {error}. Write a class's number and then, with spaces "
            "between, a box's centre and size or a polygon's corners, as in `0 0.5 0.5 0.2 0.3`."
        ) from error


def _rows(member: Member) -> dict[int, _Row]:
    rows = {}
    for number, line in enumerate(_text(member).splitlines(), 1):
        if cells := line.partition("#")[0].split():
            with _as_label(member.name, number):
                rows[number] = coordinates(cells)
    return rows


def _are_poses(rows: Sequence[_Row], *, has_config: bool) -> bool:
    """Return whether the rows are a box and keypoints, each with its visibility. Raise if they may be poses without.

    Every pose has the same number of keypoints, and they lie in its box.
    """
    if len(lengths := set(map(len, rows))) != 1 or (length := lengths.pop()) < 6:
        return False
    if length % 3 == 1 and all(flag in (0, 1, 2) for row in rows for flag in row[6::3]):
        return True
    if not has_config and length % 2 == 0 and sum(map(_are_in_the_box, rows)) > 0.75 * len(rows):
        raise invalid_masks(
            "The YOLO labels may be polygons, or boxes with keypoints. Add the dataset's data.yaml, whose `kpt_shape` "
            "tells them apart."
        )
    return False


def _are_in_the_box(row: _Row) -> bool:
    """Return whether the first four numbers are a box that holds the points after them. A hidden point is 0 0."""
    x, y, width, height = row[:4]
    points = [point for point in zip(row[4::2], row[5::2], strict=True) if any(point)]
    return all(abs(across - x) <= 0.55 * width and abs(down - y) <= 0.55 * height for across, down in points)


def _shape(row: _Row, class_names: Mapping[str, str]) -> Shape:
    index, *numbers = row
    if index < 0 or not index.is_integer():
        raise ValueError("it does not start with a class's number")
    if not all(-_SLACK <= number <= 1 + _SLACK for number in numbers):
        raise ValueError("its coordinates are not fractions of the image, from 0 to 1")
    category = tuple(filter(None, (str(int(index)), class_names.get(str(int(index))))))
    if len(numbers) in (4, 5):  # A detector's output has its confidence as a fifth number.
        x, y, width, height = numbers[:4]
        return box(category, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"it has {len(numbers)} coordinates")
    return Shape(category, "polygon", tuple(numbers))


def _text(member: Member) -> str:
    with read_text(io.BytesIO(read_member(member, "masks")), "masks") as text:
        return text.read()
