"""`EditPlan`: an edit that is ready to run on a job's images, with the cache keys of its outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uace.contract.edits import Edit
from uace.edits.editor import EditableImage, Editor, Variants, material_digest
from uace.edits.inputs import EditInputs, counterparts_of
from uace.edits.object_masks import AnyMask, mask_digest
from uace.edits.registry import EDITORS
from uace.edits.swaps import Swap
from uace.inputs.admission.edits import available_counterparts
from uace.inputs.archive import Member
from uace.limits import Limits
from uace.networks.cache import digest

# Raise this whenever a change to an edit, a control or mask reading alters any pixel.
VERSION = 5
# These options are only names, so the cache key leaves them out. It has the content of the named files instead.
_NAMES = {"name", "file", "font", "folder", "against", "partial"}
Counterpart = AnyMask | Swap | None


@dataclass(frozen=True)
class EditPlan:
    edit: Edit
    editor: Editor
    counterparts: list[Counterpart]
    """Each image's mask, edited copy or donors, if the edit takes them."""
    lacking: list[int]
    """The indices of the images that lack those, and are left out."""
    identity: object
    """Everything besides `keys` that determines the outputs. None if this model's outputs are not cached."""
    keys: list[bytes]
    """For each image, a digest of its pixels and its counterpart."""

    def apply(self, image: EditableImage, row: int) -> Variants | None:
        """Return the model's inputs for the edited image, or None if the edit does not change what the model sees."""
        variants = self.editor.apply(image, self.counterparts[row])
        if variants is None:
            return None
        before = image.original if variants.before is None else variants.before
        return None if np.array_equal(variants.after, before) else variants


def make_plan(
    edit: Edit, inputs: EditInputs, images: Mapping[str, bytes], model: object, seed: int, limits: Limits
) -> EditPlan:
    """Plan an edit. `images` maps image names to pixel digests, and `model` is the model's identity in the cache."""
    editor = EDITORS[edit.kind](edit, inputs.materials, limits)
    counterparts = _counterparts(edit, inputs, images)
    takes_one = edit.needs_masks or edit.kind in ("pairs", "swap")
    lacking = [row for row, counterpart in enumerate(counterparts) if takes_one and counterpart is None]

    def content(counterpart: Counterpart) -> bytes:
        if isinstance(counterpart, Swap):
            return counterpart.digest()
        if isinstance(counterpart, Member) and not edit.needs_masks:
            return material_digest(counterpart)
        return mask_digest(counterpart) if counterpart else b""

    keys = [digest(pixels + content(entry)) for pixels, entry in zip(images.values(), counterparts, strict=True)]
    identity = [model, edit.model_dump(mode="json", exclude=_NAMES), editor.materials.hex(), seed, VERSION]
    return EditPlan(edit, editor, counterparts, lacking, None if model is None else identity, keys)


def _counterparts(edit: Edit, inputs: EditInputs, images: Mapping[str, bytes]) -> list[Counterpart]:
    if edit.kind == "swap":
        return [Swap.of(name, edit, inputs.donors, inputs.subjects) for name in images]
    if not edit.part and (available := available_counterparts(edit, inputs.materials, inputs.masks)):
        return list(counterparts_of(edit, available, inputs, images))
    return [inputs.subjects.get(name) if edit.needs_masks else None for name in images]
