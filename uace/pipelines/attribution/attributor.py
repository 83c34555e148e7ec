"""`Attributor`: the state that all images of an attribution job share, and the computation for one image."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from uace.contract.attributions import AttributionOptions
from uace.contract.parts import Part
from uace.errors import UaceError
from uace.inputs.admission.attribution import AttributionPlan
from uace.inputs.archive import Member
from uace.inputs.dataset import open_dataset
from uace.inputs.files import Files
from uace.networks.cache import Cache, CachedRows
from uace.networks.classifiers.predictions import Predictions
from uace.networks.images import thumbnails
from uace.networks.images.decoding import picture_of
from uace.networks.images.image_pass import Outputs, Reader, read_images
from uace.networks.images.left_out import left_out
from uace.pipelines.attribution.training import Training
from uace.results.classes import find_class, name_classes, unnamed_classes
from uace.running.passes import Pass
from uace.running.work import Work
from uace.shapley import xrt

if TYPE_CHECKING:
    from torch import Tensor

    from uace.pipelines.attribution.explainer import Explainer
    from uace.pipelines.attribution.masking import MaskingSetup

OnProgress = Callable[[int, int], None]
CallCounter = Callable[[int], None]
_LABELS = {"name", "tags", "inputs", "webhook"}
_PICTURE_SIDE = 320


class Attributor:
    def __init__(self, files: Files, work: Work[AttributionOptions], model: Predictions, stack: ExitStack) -> None:
        """Set up the job. Its archives are opened on `stack`, and can be read until that closes."""
        self._files, self._work, self._model, self._stack = files, work, model, stack
        options, self._cache = work.options, Cache.of(work)
        known, self.warnings = model.known_names()
        self._names = dict(enumerate(name_classes(options.model, known, len(model.head_weight), options.target)))
        self.warnings += unnamed_classes(options.model, list(self._names.values()))
        self._asked = [find_class(entry, self._names, "options") for entry in options.classes or []]

        self.pool = _shuffled(*self.usable("background", []), options.seed) if "background" in files else []
        self.plan = AttributionPlan.of(options, len(self.pool))
        self.training = Training(work, self._cache)
        self.fills, self._training_images, self.test_fills = (self.pool[some] for some in self.plan.parts)
        if len(self.test_fills) < xrt.FEWEST_BACKGROUNDS or not options.tested_regions:
            self.test_fills = []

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
    def _setup(self) -> "MaskingSetup":
        from uace.pipelines.attribution.masking import MaskingSetup

        network = self._model.classifier.network
        batch_size = self._work.settings.images_a_batch(str(network.device))
        return MaskingSetup(network, self._work.options, batch_size, list(map(self._prepared, self.fills)))

    @cached_property
    def _loaded(self) -> tuple["MaskingSetup", "Explainer | None", list["Tensor"]]:
        setup = replace(self._setup, surrogate=self.training.surrogate())
        return setup, self.training.explainer(), list(map(self._prepared, self.test_fills))

    def train(self, progress: OnProgress) -> None:
        if not self.training.is_done:
            setup = self._setup
            count_calls = _call_counter(0, self.plan.training_calls, self.plan.training_calls, progress)
            self.training.run(
                setup, lambda at: self._prepared(self._training_images[at]), len(self._training_images), count_calls
            )

    def lookup(self, pixels: bytes) -> CachedRows:
        """Look up the cached result of the image with this pixel digest."""
        work, budget = self._work, [self.plan.calls, self.plan.evaluations]
        identity = [work.inputs["model"], work.inputs.get("background"), work.options.model_dump(exclude=_LABELS)]
        kind = f"attributions/{pixels[0]:02x}"  # Each lookup lists its folder, so spread the results over 256 folders.
        return self._cache.lookup(kind, [*identity, *budget, work.settings.max_pixels, list(pixels)], [pixels])

    def load(self) -> str:
        """Load what all images need, and return the device."""
        _ = self._loaded
        return str(self._model.classifier.network.device)

    def attribute(
        self, member: Member, pixels: bytes, predicted: int, cached: CachedRows, count_calls: CallCounter
    ) -> None:
        """Compute the image's attribution, and save it in `cached`."""
        from uace.pipelines.attribution import regions
        from uace.pipelines.attribution.masking import MaskedImage

        (setup, explainer, test_fills), recipe = self._loaded, self._model.card.used.preprocess
        assert recipe
        image = MaskedImage(setup, self._prepared(member), count_calls)
        classes = {index: self._names[index] for index in self._asked or [predicted]}
        # Seeded by the pixels, so the job's other images have no effect.
        rng = np.random.default_rng([setup.options.seed, *pixels])
        result = regions.attribute(image, classes, explainer, test_fills, self.plan.evaluations, rng).model_dump_json()
        jpeg = thumbnails.jpeg(regions.picture(image.pixels, recipe), _PICTURE_SIDE, 85)
        cached.add([0], {"result": np.array([result.encode()]), "jpeg": np.array([jpeg])})
        cached.save()

    def call_counter(self, done: int, total: int, progress: OnProgress) -> CallCounter:
        """Report that `done` of `total` images are finished, and return the call counter for the next image."""
        steps = self.plan.steps
        return _call_counter(done * steps, steps, total * steps, progress)

    def attribute_shard(self, members: Sequence[Member], each: Sequence[Any], progress: OnProgress) -> None:
        """Run one shard. `each` has each image's pixel digest, in hex, and its predicted class."""
        # This trains only if the trained models are no longer cached.
        self.train(lambda *_: progress(0, len(members) * self.plan.steps))
        for done, (member, (digest, predicted)) in enumerate(zip(members, each, strict=True)):
            if not (cached := self.lookup(pixels := bytes.fromhex(digest))).known.all():
                self.attribute(member, pixels, predicted, cached, self.call_counter(done, len(members), progress))


def _call_counter(start: int, most: int, total: int, progress: OnProgress) -> CallCounter:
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
