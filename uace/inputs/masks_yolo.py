"""Boxes and polygons from YOLO's text files, one for each image."""

import io
import posixpath
from collections.abc import Mapping, Sequence

import yaml

from uace.inputs.archive import Member, read_member
from uace.inputs.masks_shapes import Outlines, Shape, box, coordinates, invalid_masks
from uace.inputs.text import read_text

_CLASS_LISTS = ("classes.txt", "labels.txt")
# Exports include these text files beside the labels. They hold licences and lists of images.
_OTHER_TEXTS = ("license", "licence", "train", "val", "valid", "test", "trainval")
# Tools let a box stick out of its image a little.
_SLACK = 0.25


def is_yolo_labels(member: Member) -> bool:
    name = posixpath.basename(member.name).casefold()
    is_other = name in _CLASS_LISTS or name.removesuffix(".txt") in _OTHER_TEXTS or name.startswith("readme")
    return member.suffix == ".txt" and not is_other


def read_class_names(members: Sequence[Member]) -> dict[str, str]:
    """Return the classes' names by their number, if the archive has a classes.txt, an obj.names or a data.yaml."""
    for member in members:
        if posixpath.basename(member.name).casefold() in _CLASS_LISTS or member.suffix == ".names":
            return {str(number): line.strip() for number, line in enumerate(_text(member).splitlines())}
        if member.suffix in (".yaml", ".yml") and (names := _names_in_yaml(member)):
            return names
    return {}


def _names_in_yaml(member: Member) -> dict[str, str]:
    try:
        document = yaml.load(_text(member), yaml.BaseLoader)  # It builds only strings, lists and dicts.
    except (yaml.YAMLError, RecursionError) as error:
        raise invalid_masks(f"{member.name!r} is not readable YAML. Repair it, or leave it out.") from error
    names = document.get("names") if isinstance(document, dict) else None
    numbered = names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    return {str(number): name for number, name in numbered if isinstance(name, str)}


def read_yolo(member: Member, class_names: Mapping[str, str]) -> Outlines:
    shapes = []
    for number, line in enumerate(_text(member).splitlines(), 1):
        if cells := line.partition("#")[0].split():
            try:
                shapes.append(_shape(cells, class_names))
            except ValueError as error:
                raise invalid_masks(
                    f"Line {number} of {member.name!r} is not a YOLO label: {error}. Write a class's number and then, "
                    "with spaces between, a box's centre and size or a polygon's corners, as in `0 0.5 0.5 0.2 0.3`."
                ) from error
    return Outlines(member.name, shapes, in_fractions=True)


def _shape(cells: list[str], class_names: Mapping[str, str]) -> Shape:
    index, *numbers = coordinates(cells)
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
