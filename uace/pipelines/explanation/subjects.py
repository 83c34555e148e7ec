"""Where the subject of each image is: according to the user's `masks` or, without them, to masks that we make."""

from functools import cached_property, partial

import numpy as np
from PIL import Image

from uace.contract.built_in_encoders import DEMO, MASK_MODEL
from uace.contract.discovery import SubjectMasks
from uace.edits.object_masks import AnyMask
from uace.errors import UaceError
from uace.inputs.counterparts import counterparts
from uace.networks import patch_features
from uace.networks.cache import Cache
from uace.networks.images.decoding import small_picture_of
from uace.networks.images.image_pass import Outputs, Reader, read_images
from uace.networks.images.thumbnails import SIDE, jpeg
from uace.networks.subject_masks import LEAST_IN_ONE_PIECE, SubjectFinder, SubjectMask
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.read import Inputs
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Indices, blocks

_IMAGES_TO_FIT = 64
# An image's patch features take 200 kB.
_IMAGES_A_PASS = 2000
_EXAMPLES = 8


class Subjects:
    """Finds masks when they are first asked for, so that a job that needs none loads no network."""

    def __init__(self, inputs: Inputs, measured: Measurements, work: Work, stages: Stages) -> None:
        assert inputs.dataset
        assert measured.rows.pixels is not None
        by_name = {member.name: member for member in inputs.dataset.images}
        self._members = [by_name[name] for name in measured.images]
        self._to_fit = np.lexsort(measured.rows.pixels.T)[:_IMAGES_TO_FIT]
        self._sent = inputs.edits.masks
        self._kept = measured.model.kept if measured.model else None
        self._work = work
        self._stages = stages
        self._finder: SubjectFinder | None = None
        self._made: dict[str, SubjectMask] = {}

    @cached_property
    def problem(self) -> str | None:
        """Why the job has no masks that can be used, as the end of a sentence, or None if it has."""
        if self._sent:
            return None
        if self._work.options.encoder == DEMO and self._work.settings.mask_model == MASK_MODEL:
            return "a job with the `demo` encoder does not make automatic ones"
        try:
            found = self._read(self._to_fit)
        except UaceError as error:
            if error.code != "masks_unavailable":
                raise
            return error.detail
        self._finder = SubjectFinder(found.arrays["patches"], found.arrays["attention"])
        self._keep(found)
        if self._finder.in_one_piece < LEAST_IN_ONE_PIECE:
            return "the automatic ones are broken into many pieces, so these images seem to have no clear subject"
        return None

    @cached_property
    def possible_rows(self) -> Indices:
        """The rows of the images that have a mask, or can get one."""
        if self._sent:
            return np.flatnonzero([member.name in self._matched for member in self._members])
        return np.arange(0 if self.problem else len(self._members))

    def of(self, rows: Indices) -> dict[str, AnyMask]:
        """Return masks by image name, among them those of all of these rows that can have one."""
        if self._sent or self.problem:
            return self._matched
        new = np.array([row for row in np.unique(rows).tolist() if self._members[row].name not in self._made], int)
        for some in blocks(len(new), _IMAGES_A_PASS):
            self._keep(self._read(new[some]))
        return dict(self._made)

    def describe(self) -> tuple[SubjectMasks | None, list[bytes]]:
        """Describe the masks that were made, if any, and draw a few."""
        if not self._finder:
            return None, []
        shown = [self._members[row] for row in self._to_fit[:_EXAMPLES]]
        described = SubjectMasks(
            model=self._work.settings.mask_model if self._work.settings.mask_model == MASK_MODEL else "custom",
            images=len(self._made),
            in_one_piece=self._finder.in_one_piece,
            trusted=not self.problem,
            examples=[member.name for member in shown],
        )
        pictures = [small_picture_of(member, SIDE, self._work.settings) for member in shown]
        return described, [_drawn(picture, self._made[one.name]) for one, picture in zip(shown, pictures, strict=True)]

    @cached_property
    def _matched(self) -> dict[str, AnyMask]:
        if not self._sent:
            return {}
        names = [member.name for member in self._members]
        places = counterparts(names, [mask.name for mask in self._sent], "masks")
        return {name: self._sent[place] for name, place in zip(names, places, strict=True) if place is not None}

    @cached_property
    def _reader(self) -> Reader:
        return patch_features.reader(self._work.settings, self._stages)

    def _read(self, rows: Indices) -> Outputs:
        members = [self._members[row] for row in rows]
        progress = partial(self._stages, "masks")
        shared = self._stages.next_pass("images")
        cache = Cache.of(self._work)
        settings = self._work.settings
        return read_images(members, [self._reader], cache, settings, progress, shared=shared, kept_inputs=self._kept)

    def _keep(self, found: Outputs) -> None:
        assert self._finder
        for name, patches in zip(found.names, found.arrays["patches"], strict=True):
            self._made[name] = self._finder.mask(name, patches)


def _drawn(picture: Image.Image, mask: SubjectMask) -> bytes:
    """Return a JPEG of the picture, in which all but the subject is tinted."""
    tinted = Image.blend(picture, Image.new("RGB", picture.size, "navy"), 0.65)
    return jpeg(Image.composite(picture, tinted, mask.picture(picture.size)), SIDE, 70)
