"""`pairs`: the user's own edited copies, which go through the whole preprocessing."""

from functools import partial

from uace.contract.edits import Edit
from uace_service.formats.archive import Member
from uace_service.formats.masks import Mask
from uace_service.formats.materials import Materials
from uace_service.settings import Settings
from uace_workers.edits.editor import Editor, Subject, Variants, material_picture
from uace_workers.images.decoding import decode


def pairs(edit: Edit, materials: Materials, settings: Settings) -> Editor:
    def apply(subject: Subject, copy: Mask | None) -> Variants:
        assert isinstance(copy, Member)
        return Variants(subject.prepare(material_picture(copy, settings, partial(decode, bit_depth=subject.bit_depth))))

    return Editor(apply)
