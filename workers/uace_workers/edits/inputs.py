"""Opening the parts that edits use, and matching masks and edited copies to the probe images."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO

from uace.contract.edits import Edit
from uace.contract.options import Options
from uace.contract.parts import Part
from uace.errors import UaceError, quote_some
from uace_service.admission.edits import Offer, check_contents, check_passes, offer_for
from uace_service.discovery.battery import BACKGROUND
from uace_service.formats.archive import Member
from uace_service.formats.counterparts import counterparts, possible_counterparts
from uace_service.formats.masks import Mask, open_mask_files, read_masks
from uace_service.formats.materials import Materials, open_materials
from uace_service.settings import Settings
from uace_workers.cache import Cache
from uace_workers.edits.editor import unreadable_material
from uace_workers.images.image_pass import read_images


@dataclass(frozen=True)
class EditInputs:
    edits: list[Edit]
    materials: Materials
    masks: Sequence[Mask]
    unused: list[str]
    """The parts that were sent but that no edit uses."""
    by_pixels: dict[tuple[str, bytes], Mask] = field(default_factory=dict)
    """Masks and copies by edit and pixel digest. `check_images` fills it, so that one duplicate's serves another."""
    is_matched: bool = False
    """Whether `by_pixels` has all of them, as in a shard, whose few names might pair off otherwise than the job's."""


@contextmanager
def open_edits(files: Mapping[Part, BinaryIO], options: Options, settings: Settings) -> Iterator[EditInputs]:
    """Open the materials and the masks, which can be read until the block ends."""
    edits = options.edits
    needed = {
        "materials": any(edit.needs_materials for edit in edits),
        "masks": any(edit.needs_masks for edit in edits) or bool(options.discover and "masks" in files),
    }
    with ExitStack() as stack:
        materials = Materials([])
        if needed["materials"]:
            materials = stack.enter_context(open_materials(files["materials"], settings))
        masks = read_masks(stack.enter_context(open_mask_files(files["masks"], settings))) if needed["masks"] else []
        yield EditInputs(edits, materials, masks, [part for part in needed if part in files and not needed[part]])


def check_images(inputs: EditInputs, images: Sequence[Member], cache: Cache, settings: Settings) -> None:
    """Fail before a network runs if a material is missing or unreadable, or a usable image has no mask or copy."""
    names = [image.name for image in images]
    check_passes(inputs.edits, len(images), settings)
    for edit in inputs.edits:
        check_contents(edit, inputs.materials, inputs.masks, names)
    if inputs.masks:  # Discovery may be all that uses them.
        check_contents(BACKGROUND.edit, inputs.materials, inputs.masks, names)
    _check_pictures(inputs, cache, settings)
    for edit in inputs.edits:
        if offer := offer_for(edit, inputs.materials, inputs.masks):
            _check_counterparts(edit, offer, inputs, images, cache, settings)


def counterparts_of(edit: Edit, offer: Offer, inputs: EditInputs, images: Mapping[str, bytes]) -> list[Mask | None]:
    """Return the mask or copy of each image, given by name and pixel digest. Only a `partial` edit may lack one."""
    places = [None] * len(images) if inputs.is_matched else counterparts(list(images), offer.names, offer.part)
    found = [
        inputs.by_pixels.get((edit.name, pixels)) if place is None else offer.entries[place]
        for pixels, place in zip(images.values(), places, strict=True)
    ]
    missing = [name for name, entry in zip(images, found, strict=True) if entry is None]
    if missing and not edit.partial:
        detail = (
            f"The edit {edit.name!r} finds no {offer.what} in `{offer.part}` for {len(missing):,} of {len(images):,} "
            f'images: {quote_some(missing)}. Add them, or give the edit `"partial": true` to leave those images out.'
        )
        raise UaceError("image_mismatch", detail, offer.part)
    return found


def _check_counterparts(
    edit: Edit, offer: Offer, inputs: EditInputs, images: Sequence[Member], cache: Cache, settings: Settings
) -> None:
    """Unless the names pair off as they are, decode the images to learn which are unreadable or duplicates."""
    possible = possible_counterparts([image.name for image in images], offer.names)
    if len({places[0] for places in possible if len(places) == 1}) == len(images):
        return
    matched_first = [image for image, _ in sorted(zip(images, possible, strict=True), key=lambda pair: not pair[1])]
    usable = read_images(matched_first, [], cache, settings)
    digests = dict(zip(usable.names, map(bytes, usable.arrays.get("pixels", ())), strict=True))
    for pixels, entry in zip(digests.values(), counterparts_of(edit, offer, inputs, digests), strict=True):
        if entry:
            inputs.by_pixels[edit.name, pixels] = entry


def _check_pictures(inputs: EditInputs, cache: Cache, settings: Settings) -> None:
    """Decode overlays and backgrounds, so that whether a damaged one fails the job does not depend on the seed."""
    pictures = [inputs.materials.file(edit.file) for edit in inputs.edits if edit.file]
    folders = {folder for edit in inputs.edits if edit.kind == "background" for folder in (edit.folder, edit.against)}
    for folder in sorted(filter(None, folders)):
        pictures += inputs.materials.folder(folder).values()
    if pictures:
        lenient = settings.model_copy(update={"max_unreadable_share": 1})
        for picture in read_images(pictures, [], cache, lenient, part="materials").unreadable:
            raise unreadable_material(picture.name, picture.reason)
