"""Objects from COCO JSON: polygons, run-length masks, or boxes where there is nothing finer."""

import json
from dataclasses import replace
from typing import Any

from uace.inputs.image_names import checked_path
from uace.inputs.masks_shapes import Outlines, Shape, box, coordinates, invalid_masks, stated_size


def read_coco(name: str, content: bytes) -> list[Outlines]:
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or not {"images", "annotations"} <= document.keys():
            raise ValueError("it has no `images` and `annotations`")
        return _outlines(document)
    except KeyError as error:
        raise invalid_masks(f"{name!r} is not COCO JSON: an entry lacks {error}. Export it again.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        detail = f"{name!r} is not COCO JSON: {error}. Send that, or a zip or tar of PNG, VOC or YOLO files."
        raise invalid_masks(detail) from error


def _outlines(document: dict[str, Any]) -> list[Outlines]:
    names = {plain_id(category["id"]): str(category["name"]) for category in document.get("categories") or []}
    images = {
        plain_id(image["id"]): Outlines(
            checked_path(image["file_name"], "masks"), [], stated_size(image.get("width"), image.get("height"))
        )
        for image in document["images"]
    }
    if len(images) < len(document["images"]):
        raise ValueError("two images have the same `id`")
    for annotation in document["annotations"]:
        if (image := plain_id(annotation["image_id"])) not in images:
            continue  # A subset is often made by shortening `images` alone.
        number = plain_id(annotation.get("category_id", ""))
        category = tuple(filter(None, (number, names.get(number))))
        segmentation = annotation.get("segmentation")
        if segmentation and isinstance(segmentation, dict):
            images[image] = _with_runs(images[image], category, segmentation)
        else:
            images[image].shapes.extend(_polygons(category, segmentation or []) or [_box(category, annotation["bbox"])])
    return list(images.values())


def plain_id(given: Any) -> str:
    """Normalise an id. Scripts write 7, 7.0 or "7", and sometimes mix these within one file."""
    return str(int(given) if isinstance(given, float) and given.is_integer() else given)


def _box(category: tuple[str, ...], numbers: Any) -> Shape:
    left, top, width, height = coordinates(numbers)
    return box(category, left, top, left + width, top + height)


def _polygons(category: tuple[str, ...], segmentation: list[Any]) -> list[Shape]:
    is_nested = all(isinstance(polygon, list) for polygon in segmentation)
    polygons = [coordinates(polygon) for polygon in (segmentation if is_nested else [segmentation])]
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("a polygon has an odd number of coordinates")
    return [Shape(category, "polygon", polygon) for polygon in polygons if len(polygon) >= 6]


def _with_runs(image: Outlines, category: tuple[str, ...], segmentation: dict[str, Any]) -> Outlines:
    height, width = map(int, segmentation["size"])
    counts = segmentation["counts"]
    runs = _unpack(counts) if isinstance(counts, str) else [int(run) for run in counts]
    fits = min(width, height) > 0 and image.size in (None, (width, height))
    if not fits or sum(runs) != width * height or min(runs) < 0:
        raise ValueError(f"a run-length mask of {image.name!r} does not have that image's size")
    return replace(image, size=(width, height), shapes=[*image.shapes, Shape(category, "runs", tuple(runs))])


def _unpack(counts: str) -> list[int]:
    """Parse COCO's compressed run lengths so that they can be checked, which pycocotools has no function for.

    Unchecked, its decoder would leave pixels uninitialised if the runs were too short. Each character holds five bits
    of a signed number, the lowest first, and a sixth bit that says whether more follow. From the fourth number on, each
    is the difference from the run two places back.
    """
    runs: list[int] = []
    number = shift = 0
    for character in counts:
        bits = ord(character) - ord("0")
        number |= (bits & 0b11111) << shift
        shift += 5
        if shift > 64:
            raise ValueError("a run-length mask is damaged")
        if not bits & 0b100000:
            number -= 1 << shift if bits & 0b10000 else 0
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs
