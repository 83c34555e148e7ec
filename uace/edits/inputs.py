"""Opening the `materials` and `masks` files, and matching masks and edited copies to the probe images."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from uace.audit.battery import BACKGROUND
from uace.contract.edits import Edit
from uace.contract.options import Options
from uace.edits.editor import unreadable_material
from uace.edits.mask_pictures import with_background
from uace.edits.object_masks import AnyMask
from uace.edits.swaps import Donor
from uace.errors import UaceError, quote_some
from uace.inputs.admission.edits import AvailableCounterparts, available_counterparts, check_contents, check_passes
from uace.inputs.archive import Member
from uace.inputs.counterparts import counterparts, possible_counterparts
from uace.inputs.files import Files
from uace.inputs.masks import Mask, open_mask_files, read_masks
from uace.inputs.materials import Materials, open_materials
from uace.networks.cache import Cache
from uace.networks.images.image_pass import read_images
from uace.settings import Settings


@dataclass(frozen=True)
class EditInputs:
    edits: list[Edit]
    materials: Materials
    masks: Sequence[Mask]
    unused: list[str]
    """The parts that were sent but that no edit uses."""
    by_pixels: dict[tuple[str, bytes], Mask] = field(default_factory=dict)
    """Masks and copies by (edit name, pixel digest), so that duplicates can share one. `check_images` fills it."""
    is_matched: bool = False
    """Whether `by_pixels` is complete. A shard sets this, since its subset of names could match differently."""
    subjects: Mapping[str, AnyMask] = field(default_factory=dict)
    """By image name, the mask of its subject: one of `masks` or, if there are none, one that we made."""
    donors: Mapping[str, tuple[Donor, Donor]] = field(default_factory=dict)
    """By image name, the donors for its swaps: one of its own class, and one of another."""


@contextmanager
def open_edits(files: Files, options: Options, settings: Settings) -> Iterator[EditInputs]:
    """Open `materials` (overlays, backgrounds, edited copies) and `masks`, to be read until the block ends."""
    edits = options.edits
    needed = {
        "materials": any(edit.needs_materials for edit in edits),
        "masks": "masks" in files and (any(edit.needs_masks for edit in edits) or bool(options.discover)),
    }
    with ExitStack() as stack:
        materials = Materials([])
        if needed["materials"]:
            materials = stack.enter_context(open_materials(files["materials"], settings))
        masks = read_masks(stack.enter_context(open_mask_files(files["masks"], settings))) if needed["masks"] else []
        masks = with_background(masks, settings)
        yield EditInputs(edits, materials, masks, [part for part in needed if part in files and not needed[part]])


def check_images(inputs: EditInputs, images: Sequence[Member], cache: Cache, settings: Settings) -> None:
    """Fail before a network runs if a material is missing or unreadable, or a usable image has no mask or copy."""
    names = [image.name for image in images]
    check_passes(inputs.edits, len(images), settings)
    for edit in inputs.edits:
        check_contents(edit, inputs.materials, inputs.masks, names)
    if inputs.masks:  # The masks may be there only for discovery's background edit.
        check_contents(BACKGROUND.edit, inputs.materials, inputs.masks, names)
    _check_pictures(inputs, cache, settings)
    for edit in inputs.edits:
        if not edit.part and (available := available_counterparts(edit, inputs.materials, inputs.masks)):
            _check_counterparts(edit, available, inputs, images, cache, settings)


def counterparts_of(
    edit: Edit, available: AvailableCounterparts, inputs: EditInputs, images: Mapping[str, bytes]
) -> list[Mask | None]:
    """Return each image's mask or edited copy, or None in a `partial` edit. `images` maps names to pixel digests."""
    places = [None] * len(images) if inputs.is_matched else counterparts(list(images), available.names, available.part)
    found = [
        inputs.by_pixels.get((edit.name, pixels)) if place is None else available.entries[place]
        for pixels, place in zip(images.values(), places, strict=True)
    ]
    missing = [name for name, entry in zip(images, found, strict=True) if entry is None]
    if missing and not edit.partial:
        detail = (
            f"The edit {edit.name!r} finds no {available.what} in `{available.part}` for {len(missing):,} of "
            f"{len(images):,} images: {quote_some(missing)}. "
            'Add them, or give the edit `"partial": true` to leave those images out.'
        )
        raise UaceError("image_mismatch", detail, available.part)
    return found


def _check_counterparts(
    edit: Edit,
    available: AvailableCounterparts,
    inputs: EditInputs,
    images: Sequence[Member],
    cache: Cache,
    settings: Settings,
) -> None:
    """Check that each image has a mask or copy. Unreadable and duplicate images, found by decoding, need none."""
    possible = possible_counterparts([image.name for image in images], available.names)
    if len({places[0] for places in possible if len(places) == 1}) == len(images):
        return
    matched_first = [image for image, _ in sorted(zip(images, possible, strict=True), key=lambda pair: not pair[1])]
    usable = read_images(matched_first, [], cache, settings)
    digests = dict(zip(usable.names, map(bytes, usable.arrays.get("pixels", ())), strict=True))
    for pixels, entry in zip(digests.values(), counterparts_of(edit, available, inputs, digests), strict=True):
        if entry:
            inputs.by_pixels[edit.name, pixels] = entry


def _check_pictures(inputs: EditInputs, cache: Cache, settings: Settings) -> None:
    """Decode every overlay and background now, so that a damaged one fails the job whatever the seed picks."""
    pictures = [inputs.materials.file(edit.file) for edit in inputs.edits if edit.file]
    folders = {folder for edit in inputs.edits if edit.kind == "background" for folder in (edit.folder, edit.against)}
    for folder in sorted(filter(None, folders)):
        pictures += inputs.materials.folder(folder).values()
    if pictures:
        lenient = settings.model_copy(update={"max_unreadable_share": 1})
        for picture in read_images(pictures, [], cache, lenient, part="materials").unreadable:
            raise unreadable_material(picture.name, picture.reason)
