"""The job's images as its model takes them. The model is loaded only when the first of them is needed."""

from collections.abc import Sequence
from functools import cached_property

from PIL import Image

from uace.contract.edits import Edit
from uace.errors import UaceError
from uace_service.formats.archive import Member
from uace_service.settings import Settings
from uace_workers.classifiers.predictions import Predictions
from uace_workers.edits.editor import Subject
from uace_workers.edits.lens import Input, Lens, NotAffine
from uace_workers.images.decoding import picture_of
from uace_workers.images.image_pass import LoadedReader

_CALIBRATION_SIZE = (320, 240)


class Subjects:
    def __init__(
        self,
        images: Sequence[Member],
        seeds: Sequence[bytes],
        edits: Sequence[Edit],
        model: Predictions,
        settings: Settings,
    ) -> None:
        """`seeds` has a digest of the job's seed and the pixels for each image."""
        self.images, self.seeds = images, seeds
        self._edits, self._model, self._settings = edits, model, settings

    @cached_property
    def network(self) -> LoadedReader:
        return self._model.reader.load()

    @cached_property
    def lens(self) -> Lens | None:
        """The lens, or None if the preprocessing allows none and no edit needs one."""
        size = _CALIBRATION_SIZE
        if self._model.card.used.preprocess is None:  # A user's own transform may not resize.
            size = picture_of(self.images[0], self._settings).size
        try:
            return Lens(self._prepare, size)
        except NotAffine as reason:
            if not (needy := [edit for edit in self._edits if edit.kind != "pairs"]):
                return None
            detail = (
                f"The edit {needy[0].name!r} changes the image as the model sees it, and that picture cannot be "
                f"recovered from this model's preprocessing: {reason}. Edit the images yourself and send them for an "
                "edit of the kind `pairs`, which works with any preprocessing."
            )
            raise UaceError("edit_unsupported", detail, "model") from reason

    def load(self) -> LoadedReader:
        """Load and calibrate now, so that threads do not race to do it."""
        _ = self.lens
        return self.network

    def __getitem__(self, row: int) -> Subject:
        return Subject(self.images[row], self.seeds[row], self._prepare, self.lens, self._settings)

    def _prepare(self, picture: Image.Image) -> Input:
        return self.network.prepare(picture).numpy()
