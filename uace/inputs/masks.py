"""The `masks` part: where the object is in each image, as a picture or as shapes."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from uace.contract.edits import Edit
from uace.errors import quote_some, suggest
from uace.inputs.archive import Member, is_archive, open_files, read_member
from uace.inputs.masks_coco import read_coco
from uace.inputs.masks_shapes import Outlines, Shape, invalid_masks
from uace.inputs.masks_voc import read_voc
from uace.inputs.masks_yolo import is_yolo_labels, read_yolo
from uace.limits import Limits
from uace.names import tidy

Mask = Member | Outlines
_LOSSLESS = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm")
_JPEG = (".jpg", ".jpeg")


@contextmanager
def open_mask_files(file: BinaryIO, limits: Limits) -> Iterator[list[Member]]:
    """Yield the files of the `masks` archive. An upload that is not an archive is treated as one JSON file."""
    if is_archive(file):
        with open_files(file, limits, "masks") as members:
            yield members
    else:

        def from_the_start() -> BinaryIO:
            file.seek(0)
            return file

        yield [Member("masks.json", file.seek(0, os.SEEK_END), from_the_start)]


def read_masks(members: Sequence[Member]) -> Sequence[Mask]:
    """Return a mask for each image that the files describe. Pictures are listed, and not yet decoded."""
    pictures = [member for member in members if member.suffix in _LOSSLESS]
    voc = [member for member in members if member.suffix == ".xml"]
    yolo = [member for member in members if is_yolo_labels(member)]
    coco = _from_coco([member for member in members if member.suffix == ".json"], is_all=not (pictures or voc or yolo))
    if not (pictures or voc or yolo or coco):  # Beside masks of another form, JPEGs are the photographs.
        pictures = [member for member in members if member.suffix in _JPEG]
    forms: dict[str, Sequence[Mask]] = {"pictures": pictures, "COCO": coco, "VOC": voc, "YOLO": yolo}
    form = max(forms, key=lambda form: len(forms[form]))
    if not forms[form]:
        held = f", only {quote_some([member.name for member in members])}" if members else ""
        raise invalid_masks(f"The `masks` part holds no masks{held}. Send PNGs, COCO JSON, VOC XML or YOLO text files.")
    _refuse_two_forms(form, forms)
    if form == "VOC":
        return [read_voc(member.name, read_member(member, "masks")) for member in voc]
    if form == "YOLO":
        return read_yolo(members)
    return forms[form]


def _from_coco(members: Sequence[Member], *, is_all: bool) -> list[Outlines]:
    """Read the JSON files as COCO. Unless one is the only mask file, files without `annotations` are ignored."""
    found = []
    for member in members:
        content = read_member(member, "masks")
        if (is_all and len(members) == 1) or b'"annotations"' in content.replace(b"\0", b""):
            found += read_coco(member.name, content)
    if is_all and members and not found:
        raise invalid_masks(f"{members[0].name!r} lists no images as COCO JSON does. Export the labels as COCO.")
    return found


def _refuse_two_forms(chosen: str, forms: dict[str, Sequence[Mask]]) -> None:
    """Refuse an image with masks in two formats. PNGs beside box files could be either masks or photographs."""

    def stem(mask: Mask) -> str:
        return posixpath.splitext(posixpath.basename(mask.name))[0]

    described = {stem(mask) for mask in forms[chosen]}
    for form, masks in forms.items():
        if form != chosen and (twice := [stem(mask) for mask in masks if stem(mask) in described]):
            raise invalid_masks(
                f"The `masks` part holds both {chosen} and {form} for {quote_some(twice)}. Send masks in one form, "
                "without the images."
            )


def shapes_of(outlines: Outlines, category: int | str | None) -> list[Shape]:
    """Return the shapes of a category, or all of them for None. A number is the category's id, and text its name."""
    if category is None:
        return outlines.shapes
    wanted = tidy(str(category)).casefold()
    which = slice(0, 1) if isinstance(category, int) else slice(-1 if wanted.isdecimal() else 0, None)
    return [shape for shape in outlines.shapes if wanted in (tidy(name).casefold() for name in shape.category[which])]


def check_object(edit: Edit, masks: Sequence[Mask]) -> None:
    """Refuse an edit whose `object` cannot be found in masks of this format, or is in none of the shapes."""
    outlines = [mask for mask in masks if isinstance(mask, Outlines)]
    asked = f"The edit {edit.name!r} asks for the `object` {edit.object!r}"
    if not outlines and isinstance(edit.object, str):
        raise invalid_masks(f"{asked}, but masks that are pictures have no names. Give its pixel value, as a number.")
    if isinstance(edit.object, int):
        named = (shape for mask in outlines for shape in shapes_of(mask, str(edit.object)))
        if any(shape.category[0] != shape.category[-1] for shape in named):
            raise invalid_masks(f"{asked}, which is the name of a category with another id. Give a name, in quotes.")
    if outlines and edit.object is not None and not any(shapes_of(mask, edit.object) for mask in outlines):
        known = sorted({shape.category[-1] for mask in outlines for shape in mask.shapes if shape.category})
        nearest = suggest(str(edit.object), known) or (f" They have {quote_some(known, 20)}." if known else "")
        raise invalid_masks(f"{asked}, which does not occur in any of the `masks`.{nearest}")
