"""Warnings about the images that an edit skipped, or for which its result is questionable."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from uace.contract.edits import Edit
from uace.contract.report import Notice
from uace.edits.plans import EditPlan
from uace.errors import quote_some
from uace.networks.cache import Arrays

_WHY_UNCHANGED = {
    "overlay": "They may have the overlay already, or be of its colour, or it is transparent.",
    "text": "They may have the text already, or be of its colour, or it is too small or transparent.",
    "background": "Their masks are empty, outside the model's crop, or cover all of it.",
    "erase": "Their masks are empty or outside the model's crop.",
    "pairs": "As the model sees them, the copies are the same as the originals.",
}
# Warn only if more than this share of the controls are weak, since fewer barely move the mean.
_WEAK_SHARE = 0.1


def notices(plan: EditPlan, facts: Arrays, images: Sequence[str]) -> Iterator[Notice]:
    """Yield one edit's warnings. `facts` has `changed`, `unchanged`, `weak_control` and `orientation_assumed`."""
    edit, changed, unchanged = plan.edit, facts["changed"], facts["unchanged"]
    lacking = np.isin(np.arange(len(images)), plan.lacking)

    def some(flags: NDArray[np.bool_]) -> str:
        names = sorted(images[row] for row in np.flatnonzero(flags).tolist())
        return f"{len(names):,} of {len(images):,} images ({quote_some(names)})"

    if lacking.any():
        what = "mask" if edit.needs_masks else "edited copy"
        if edit.kind == "swap":
            what = (
                "mask, or no image with a mask to swap with"
                if edit.needs_masks
                else "other independent image of their class to swap with"
            )
        detail = f"The edit {edit.name!r} leaves out {some(lacking)}, which have no {what}."
        yield Notice(code="edit_partial", detail=detail)
    if unchanged.any():
        why = _WHY_UNCHANGED.get(edit.kind, "")
        detail = f"The edit {edit.name!r} has nothing to change in {some(unchanged)}, so they are left out. {why}"
        yield Notice(code="edit_changes_nothing", detail=detail.strip())
    if facts["weak_control"].sum() > _WEAK_SHARE * changed.sum():
        yield Notice(code="weak_control", detail=_weak_control(edit, some(facts["weak_control"])))
    if facts["orientation_assumed"].any():
        detail = (
            f"{some(facts['orientation_assumed'])} have an EXIF rotation, and their masks fit both the rotated and "
            f"the unrotated image. The edit {edit.name!r} applied the masks to the upright images, which is wrong if "
            "they were drawn before the rotation. Save these images upright with no EXIF orientation, and send masks "
            "that match them."
        )
        yield Notice(code="mask_orientation_assumed", detail=detail)


def _weak_control(edit: Edit, images: str) -> str:
    cause = (
        f"in {images} the object is so large that the control, which erases the same shape elsewhere, covers over a "
        "quarter of it"
        if edit.kind == "erase"
        else "what the edit adds is so uniform, and covers so much of the image, that the control (a shuffled copy) "
        "looks almost the same"
    )
    return f"The `control_effect` of the edit {edit.name!r} is unreliable: {cause}."
