"""The job's images, prepared for editing on demand. The model is loaded only when the first one is needed."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from PIL import Image

from uace.contract.edits import Edit
from uace.edits.editor import EditableImage
from uace.edits.views import Input, NotAffine, ViewConverter
from uace.errors import UaceError
from uace.inputs.archive import Member
from uace.limits import Limits
from uace.networks.classifiers.predictions import Predictions
from uace.networks.images.decoding import picture_of, turned_by
from uace.networks.images.image_pass import LoadedReader
from uace.networks.images.kept_inputs import Decoded

_CALIBRATION_SIZE = (320, 240)


class EditableImages:
    def __init__(
        self,
        images: Sequence[Member],
        seeds: Sequence[bytes],
        edits: Sequence[Edit],
        model: Predictions,
        limits: Limits,
    ) -> None:
        """`seeds` has one entry per image: a digest of the job's seed and of that image's pixels."""
        self.images, self.seeds = images, seeds
        self._edits, self._model, self._limits = edits, model, limits

    @cached_property
    def network(self) -> LoadedReader:
        return self._model.reader.load()

    @cached_property
    def converter(self) -> ViewConverter | None:
        """The view converter. None if the preprocessing cannot be inverted and all edits are `pairs`."""
        size = _CALIBRATION_SIZE
        if self._model.card.used.preprocess is None:  # A user's own transform may not resize.
            size = self._open(self.images[0]).size
        try:
            return ViewConverter(self._prepare, size)
        except NotAffine as reason:
            if not (view_edits := [edit for edit in self._edits if edit.kind != "pairs"]):
                return None
            detail = (
                f"The edit {view_edits[0].name!r} changes the image as the model sees it, and that picture cannot be "
                f"recovered from this model's preprocessing: {reason}. Edit the images yourself and send them for an "
                "edit of the kind `pairs`, which works with any preprocessing."
            )
            raise UaceError("edit_unsupported", detail, "model") from reason

    def load(self) -> LoadedReader:
        """Load the network and build the `converter` now, so that threads do not race to do it."""
        _ = self.converter
        return self.network

    def __getitem__(self, row: int) -> EditableImage:
        return self._editable(self.images[row], self.seeds[row])

    def _editable(self, member: Member, seed: bytes) -> EditableImage:
        decoded = self._open(member)
        return EditableImage(
            member,
            np.asarray(decoded.inputs[self._model.reader.kind]),
            size=decoded.size,
            turn=1 if self._model.card.exif_rotation else decoded.turned_by,
            seed=seed,
            prepare=self._prepare,
            open_donor=partial(self._editable, seed=seed),
            converter=self.converter,
            limits=self._limits,
        )

    def _open(self, member: Member) -> Decoded:
        """Return the image with the model's input, decoding it only if an earlier pass has not kept that."""
        kind = self._model.reader.kind
        if found := self._model.kept.get(member.name, [kind]):
            return found
        picture = picture_of(member, self._limits)
        decoded = Decoded(picture.size, turned_by(picture), {}, {kind: self._prepare(picture)})
        self._model.kept.put(member.name, decoded)
        return decoded

    def _prepare(self, picture: Image.Image) -> Input:
        return self.network.prepare(picture).numpy()
