"""An edit that is ready to run on a job's images, with all that decides its outputs in the cache."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from uace.contract.edits import Edit
from uace_service.admission.edits import offer_for
from uace_service.formats.archive import Member
from uace_service.formats.masks import Mask
from uace_service.settings import Settings
from uace_workers.cache import digest
from uace_workers.edits.editor import Editor, Subject, Variants, material_digest
from uace_workers.edits.inputs import EditInputs, counterparts_of
from uace_workers.edits.object_masks import mask_digest
from uace_workers.edits.registry import EDITORS

# Raise it with any change to an edit, a control or the reading of masks that moves a pixel.
VERSION = 3
# These keys only name things. It is the content of what they name that counts.
_NAMES = {"name", "file", "font", "folder", "against", "partial"}


@dataclass(frozen=True)
class Plan:
    edit: Edit
    editor: Editor
    counterparts: list[Mask | None]
    """Each image's mask or edited copy, if the edit takes one."""
    lacking: list[int]
    """The images that a `partial` edit has none for."""
    identity: object
    """All that decides the outputs, apart from `keys`; or None if the model's outputs are never kept."""
    keys: list[bytes]
    """For each image, a digest of its pixels and its counterpart."""

    def apply(self, subject: Subject, row: int) -> Variants | None:
        """Return the image's variants, or None if the model would see no difference between before and after."""
        variants = self.editor.apply(subject, self.counterparts[row])
        if variants is None:
            return None
        before = subject.original if variants.before is None else variants.before
        return None if np.array_equal(variants.after, before) else variants


def make_plan(
    edit: Edit, inputs: EditInputs, images: Mapping[str, bytes], model: object, seed: int, settings: Settings
) -> Plan:
    """`images` has each image's pixel digest by its name, and `model` is the model's identity in the cache."""
    editor = EDITORS[edit.kind](edit, inputs.materials, settings)
    offer = offer_for(edit, inputs.materials, inputs.masks)
    counterparts: list[Mask | None] = counterparts_of(edit, offer, inputs, images) if offer else [None] * len(images)
    lacking = [row for row, counterpart in enumerate(counterparts) if offer and counterpart is None]

    def content(counterpart: Mask | None) -> bytes:
        if isinstance(counterpart, Member) and not edit.needs_masks:
            return material_digest(counterpart)
        return mask_digest(counterpart) if counterpart else b""

    keys = [digest(pixels + content(entry)) for pixels, entry in zip(images.values(), counterparts, strict=True)]
    identity = [model, edit.model_dump(mode="json", exclude=_NAMES), editor.materials.hex(), seed, VERSION]
    return Plan(edit, editor, counterparts, lacking, None if model is None else identity, keys)
