"""The checks that can refuse a job's edits before a network runs. The worker repeats them, with every part open."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from uace.contract.edits import Edit
from uace.contract.options import Options
from uace.errors import UaceError, quote_some
from uace.inputs.archive import decompressor
from uace.inputs.counterparts import possible_counterparts
from uace.inputs.files import Files
from uace.inputs.fonts import read_font
from uace.inputs.masks import Mask, check_object, open_mask_files, read_masks
from uace.inputs.materials import Materials, open_materials
from uace.limits import Limits

# Parsing more bytes of boxes and polygons than this would block the API, so the worker checks them instead, as it does
# compressed tars.
_SHAPE_BYTES_CHECKED = 5_000_000


@dataclass(frozen=True)
class AvailableCounterparts:
    """The uploaded masks or edited copies, from which an edit needs one for each probe image."""

    part: str
    what: str
    names: list[str]
    entries: Sequence[Mask]


def check_edits(files: Files, options: Options, images: list[str] | None, limits: Limits) -> None:
    """Refuse edits that cannot be made. `images` has the dataset's names, or is None if they are not known yet."""
    edits = options.edits
    if edits and "activations" in files:
        detail = (
            "Edits run the model again, so they cannot be made on `activations`. Send `model` and `dataset`; or put "
            "the edited copies' rows in the activations file, with labels and an annotation that marks them, and "
            "judge that concept within class."
        )
        raise UaceError("conflicting_parts", detail, "activations")
    for edit in edits:
        _check_parts(edit, files)
        _check_colour(edit)
    if images is not None:
        check_passes(edits, len(images), limits)

    with ExitStack() as stack:
        materials: Materials | None = Materials([])
        masks = None
        if any(edit.needs_materials for edit in edits):
            is_quick = not decompressor(files["materials"])
            materials = stack.enter_context(open_materials(files["materials"], limits)) if is_quick else None
        if any(edit.needs_masks for edit in edits) and "masks" in files and not decompressor(files["masks"]):
            members = stack.enter_context(open_mask_files(files["masks"], limits))
            if sum(member.size for member in members if not member.is_image) <= _SHAPE_BYTES_CHECKED:
                masks = read_masks(members)
        for edit in edits:
            check_contents(edit, materials, masks, images)


def check_passes(edits: Sequence[Edit], images: int, limits: Limits) -> None:
    passes = images * sum(len(edit.variants) for edit in edits)
    limits.check_limit("max_model_calls", passes, "forward passes for its edits and their controls", "options")


def check_contents(
    edit: Edit, materials: Materials | None, masks: Sequence[Mask] | None, images: Sequence[str] | None
) -> None:
    """Check that the uploads have the files that the edit names. A check is skipped if its input is None."""
    if edit.text and (materials or not edit.font):
        read_font(edit, materials or Materials([]))
    if materials and edit.file:
        materials.file(edit.file)
    for folder in (edit.folder, edit.against):
        if materials and folder:
            materials.folder(folder)
    if masks and edit.needs_masks:
        check_object(edit, masks)
    available = available_counterparts(edit, materials, masks)
    if available and images and not any(possible_counterparts(images, available.names)):
        detail = (
            f"The edit {edit.name!r} finds no {available.what} for any image. The images have names like "
            f"{quote_some(images[:2])}, and `{available.part}` has names like {quote_some(available.names[:2])}. Give "
            "each file the same folder and name as its image; the extension may differ."
        )
        raise UaceError("image_mismatch", detail, available.part)


def available_counterparts(
    edit: Edit, materials: Materials | None, masks: Sequence[Mask] | None
) -> AvailableCounterparts | None:
    if edit.needs_masks and masks:
        return AvailableCounterparts("masks", "mask", [mask.name for mask in masks], masks)
    if edit.kind == "pairs" and edit.folder and materials:
        copies = materials.folder(edit.folder)
        return AvailableCounterparts("materials", "edited copy", list(copies), list(copies.values()))
    return None


def _check_parts(edit: Edit, files: Files) -> None:
    for is_needed, part, remedy in (
        (edit.needs_materials, "materials", f"a zip or tar that holds {edit.file or edit.font or edit.folder!r}"),
        (edit.object is not None, "masks", "the objects' outlines: PNG masks, COCO JSON, VOC XML or YOLO text files"),
    ):
        if is_needed and part not in files:
            detail = f"The `{part}` part is missing, and the edit {edit.name!r} needs it. Send {remedy}."
            raise UaceError("missing_part", detail, part)


def _check_colour(edit: Edit) -> None:
    from PIL import ImageColor

    try:
        is_opaque = len(ImageColor.getrgb(edit.colour or "black")) == 3
    except ValueError:
        is_opaque = False
    if not is_opaque:
        detail = f"The edit {edit.name!r} has the `colour` {edit.colour!r}. Give a name like `red`, or `#rrggbb`."
        raise UaceError("invalid_options", detail, "options")
