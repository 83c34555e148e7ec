"""What COCO, VOC and YOLO files have in common: boxes, polygons and runs of pixels, each of a category."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from uace.errors import UaceError


@dataclass(frozen=True)
class Shape:
    category: tuple[str, ...]
    """The identifiers of the shape's category: its id, its name, or both in that order."""
    form: Literal["box", "polygon", "runs"]
    numbers: tuple[float, ...]
    """A box's (left, top, right, bottom), a polygon's (x, y, x, y, …), or COCO's column-major run lengths."""


@dataclass(frozen=True)
class Outlines:
    """The shapes (boxes, polygons or run-length masks) of the objects in one image."""

    name: str
    shapes: list[Shape]
    size: tuple[int, int] | None = None
    """The width and height of the picture that the shapes were drawn on, if the file says."""
    in_fractions: bool = False
    """Whether coordinates are fractions of the width and height, rather than pixels."""


def invalid_masks(detail: str) -> UaceError:
    return UaceError("invalid_masks", detail, "masks")


def coordinates(values: Any) -> tuple[float, ...]:
    """Convert the values to floats. Raise ValueError unless each is finite and under a million in size."""
    numbers = tuple(map(float, values))
    if not all(math.isfinite(number) and abs(number) < 1e6 for number in numbers):
        raise ValueError("a coordinate is not a number below a million")
    return numbers


def box(category: tuple[str, ...], left: float, top: float, right: float, bottom: float) -> Shape:
    if right < left or bottom < top:
        raise ValueError("a box has a negative width or height")
    return Shape(category, "box", (left, top, right, bottom))


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Return the size that a file states. Labelling tools leave it out, or write 0, when they do not know it."""
    across, down = map(round, coordinates([width or 0, height or 0]))
    return (across, down) if across > 0 and down > 0 else None
