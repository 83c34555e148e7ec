"""What all images of an attribution share, and each image's result, from the cache or else computed."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from uace.contract.attributions import AttributionOptions
from uace.contract.parts import Part
from uace.errors import UaceError
from uace.shapley import xrt
from uace_service.admission.attribution import Plan
from uace_service.classes import find_class, name_classes, unnamed_classes
from uace_service.formats.archive import Member
from uace_service.formats.dataset import open_dataset
from uace_workers.attribution.training import Training
from uace_workers.cache import Cache, Shelf
from uace_workers.caller import Files
from uace_workers.classifiers.predictions import Predictions
from uace_workers.images import thumbnails
from uace_workers.images.decoding import picture_of
from uace_workers.images.image_pass import Outputs, Reader, read_images
from uace_workers.images.left_out import left_out
from uace_workers.sharing.passes import Pass
from uace_workers.work import Work

if TYPE_CHECKING:
    from torch import Tensor

    from uace_workers.attribution.explainer import Explainer
    from uace_workers.attribution.hiding import Rules

Progress = Callable[[int, int], None]
Tally = Callable[[int], None]
_LABELS = {"name", "tags", "inputs", "webhook"}
_PICTURE_SIDE = 320


class Attributor:
    def __init__(self, files: Files, work: Work[AttributionOptions], model: Predictions, stack: ExitStack) -> None:
        """The archives that it opens can be read until `stack` ends."""
        self._files, self._work, self._model, self._stack = files, work, model, stack
        options, self._cache = work.options, Cache.of(work)
        known, self.warnings = model.known_names()
        self._names = dict(enumerate(name_classes(options.model, known, len(model.head_weight), options.target)))
        self.warnings += unnamed_classes(options.model, list(self._names.values()))
        self._asked = [find_class(entry, self._names, "options") for entry in options.classes or []]

        self.pool = _shuffled(*self.usable("background", []), options.seed) if "background" in files else []
        self.plan = Plan.of(options, len(self.pool))
        self.training = Training(work, self._cache)
        self.fills, self._taught, self.fresh = (self.pool[some] for some in self.plan.parts)
        if len(self.fresh) < xrt.FEWEST_BACKGROUNDS or not options.tested_regions:
            self.fresh = []

    def usable(self, part: Part, readers: list[Reader], shared: Pass | None = None) -> tuple[list[Member], Outputs]:
        settings, bit_depth = self._work.settings, self._work.options.bit_depth
        archive = self._stack.enter_context(open_dataset(self._files[part], settings, part, bit_depth))
        if readers:
            settings.check_limit("max_attribution_images", len(archive.images), "images", part)
        found = read_images(archive.images, readers, self._cache, settings, part=part, shared=shared)
        if not found.names:
            raise UaceError("too_few_images", f"No image in `{part}` is readable. Send others.", part)
        self.warnings.extend([*archive.warnings, *left_out(found.unreadable, found.duplicates), *found.warnings])
        by_name = {member.name: member for member in archive.images}
        return [by_name[name] for name in found.names], found

    def _prepared(self, member: Member) -> "Tensor":
        return self._model.classifier.prepare(picture_of(member, self._work.settings))

    @cached_property
    def _rules(self) -> "Rules":
        from uace_workers.attribution.hiding import Rules

        network = self._model.classifier.network
        batch_size = self._work.settings.images_a_batch(str(network.device))
        return Rules(network, self._work.options, batch_size, list(map(self._prepared, self.fills)))

    @cached_property
    def _ready(self) -> tuple["Rules", "Explainer | None", list["Tensor"]]:
        rules = replace(self._rules, surrogate=self.training.surrogate())
        return rules, self.training.explainer(), list(map(self._prepared, self.fresh))

    def train(self, progress: Progress) -> None:
        if not self.training.is_done:
            rules, tally = self._rules, _tally(0, self.plan.training_calls, self.plan.training_calls, progress)
            self.training.run(rules, lambda at: self._prepared(self._taught[at]), len(self._taught), tally)

    def shelf(self, pixels: bytes) -> Shelf:
        """Look up the image with this pixel digest."""
        work, budget = self._work, [self.plan.calls, self.plan.evaluations]
        identity = [work.inputs["model"], work.inputs.get("background"), work.options.model_dump(exclude=_LABELS)]
        kind = f"attributions/{pixels[0]:02x}"  # Each image lists its folder, so they are spread over many.
        return self._cache.shelf(kind, [*identity, *budget, work.settings.max_pixels, list(pixels)], [pixels])

    def load(self) -> str:
        """Load what all images need, and return the device."""
        _ = self._ready
        return str(self._model.classifier.network.device)

    def attribute(self, member: Member, pixels: bytes, predicted: int, shelf: Shelf, tally: Tally) -> None:
        """Put the image's result on its shelf."""
        from uace_workers.attribution import regions
        from uace_workers.attribution.hiding import Hiding

        (rules, explainer, fresh), recipe = self._ready, self._model.card.used.preprocess
        assert recipe
        image = Hiding(rules, self._prepared(member), tally)
        classes = {index: self._names[index] for index in self._asked or [predicted]}
        rng = np.random.default_rng([rules.options.seed, *pixels])  # Whatever else is in the job.
        result = regions.attribute(image, classes, explainer, fresh, self.plan.evaluations, rng).model_dump_json()
        jpeg = thumbnails.jpeg(regions.picture(image.pixels, recipe), _PICTURE_SIDE, 85)
        shelf.add([0], {"result": np.array([result.encode()]), "jpeg": np.array([jpeg])})
        shelf.save()

    def tally(self, done: int, total: int, progress: Progress) -> Tally:
        """Report that `done` of `total` images are finished, and return the function that counts the next's calls."""
        steps = self.plan.steps
        return _tally(done * steps, steps, total * steps, progress)

    def attribute_shard(self, members: Sequence[Member], each: Sequence[Any], progress: Progress) -> None:
        """`each` has an image's pixel digest, in hex, and its predicted class."""
        self.train(lambda *_: progress(0, len(members) * self.plan.steps))  # Only if the cache has lost it.
        for done, (member, (digest, predicted)) in enumerate(zip(members, each, strict=True)):
            if not (shelf := self.shelf(pixels := bytes.fromhex(digest))).known.all():
                self.attribute(member, pixels, predicted, shelf, self.tally(done, len(members), progress))


def _tally(start: int, most: int, total: int, progress: Progress) -> Tally:
    calls = 0

    def add(more: int) -> None:
        nonlocal calls
        calls = min(calls + more, most)
        progress(start + calls, total)

    add(0)
    return add


def _shuffled(members: list[Member], found: Outputs, seed: int) -> list[Member]:
    """Return the images in an order that depends on their content and the seed, not on their names."""
    by_content = sorted(range(len(members)), key=lambda row: found.arrays["pixels"][row].tobytes())
    return [members[row] for row in np.random.default_rng(seed).permutation(by_content)]
