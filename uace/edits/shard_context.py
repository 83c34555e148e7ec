"""Telling a shard, in JSON, the donors and subject masks of its images. It has too few images to work them out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from uace.edits.inputs import EditInputs
from uace.edits.object_masks import AnyMask
from uace.edits.swaps import Donor
from uace.inputs.archive import Member
from uace.networks.subject_masks import SubjectMask


def describe_context(image: str, inputs: EditInputs, mask_places: Mapping[int, int]) -> dict[str, Any]:
    """Describe one image's donors and masks. `mask_places` gives the place of each of the user's masks, by its `id`."""
    donors = inputs.donors.get(image, ())
    masks = {name: inputs.subjects.get(name) for name in (image, *(donor.member.name for donor in donors))}
    return {
        "donors": [(donor.member.name, donor.pixels.hex()) for donor in donors],
        "subjects": {
            name: mask.bits.hex() if isinstance(mask, SubjectMask) else mask_places[id(mask)]
            for name, mask in masks.items()
            if mask
        },
    }


def with_context(
    inputs: EditInputs,
    images: Sequence[str],
    described: Sequence[Mapping[str, Any]],
    probe_set: Callable[[], Mapping[str, Member]],
) -> EditInputs:
    """Return `inputs` with the donors and masks that `describe_context` described for these images."""
    subjects: dict[str, AnyMask] = {}
    donors = {}
    for image, row in zip(images, described, strict=True):
        for name, mask in row["subjects"].items():
            subjects[name] = SubjectMask(name, bytes.fromhex(mask)) if isinstance(mask, str) else inputs.masks[mask]
        if row["donors"]:
            own, other = (Donor(probe_set()[name], bytes.fromhex(pixels)) for name, pixels in row["donors"])
            donors[image] = (own, other)
    return replace(inputs, subjects=subjects, donors=donors)
