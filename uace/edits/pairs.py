"""The edit `pairs`: the user's own edited copies of the images, which go through the whole preprocessing."""

from functools import partial

from uace.contract.edits import Edit
from uace.edits.editor import EditableImage, Editor, Variants, material_picture
from uace.inputs.archive import Member
from uace.inputs.masks import Mask
from uace.inputs.materials import Materials
from uace.limits import Limits
from uace.networks.images.decoding import decode


def pairs(edit: Edit, materials: Materials, limits: Limits) -> Editor:
    def apply(image: EditableImage, copy: Mask | None) -> Variants:
        assert isinstance(copy, Member)
        return Variants(
            image.prepare(material_picture(copy, limits, partial(decode, bit_depth=image.member.bit_depth)))
        )

    return Editor(apply)
