"""One attribution job, from files to results."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from uace.contract.attributions import AttributionOptions, AttributionReport, ImageAttribution, ValueFunction
from uace.contract.parts import Part
from uace.contract.report import CacheUse, ImagesUsed, Notice, Provenance
from uace.errors import UaceError, quote_some
from uace.shapley import xrt
from uace_service.admission.attribution import plan
from uace_service.classes import find_class, name_classes, unnamed_classes
from uace_service.formats.archive import Member
from uace_service.formats.dataset import open_dataset
from uace_service.results import Attributions
from uace_workers.cache import Cache
from uace_workers.caller import Caller, Files
from uace_workers.classifiers.predictions import Checkpoint, Predictions
from uace_workers.images import thumbnails
from uace_workers.images.decoding import picture_of
from uace_workers.images.image_pass import Outputs, Reader, read_images
from uace_workers.images.left_out import left_out
from uace_workers.stages import Stages
from uace_workers.versions import library_versions
from uace_workers.work import Work

if TYPE_CHECKING:
    from torch import Tensor

_LABELS = {"name", "tags", "inputs", "webhook"}
_PICTURE_SIDE = 320
_ASSUMPTIONS = {
    "l_shapley": "only nearby regions interact",
    "c_shapley": "only nearby regions that touch interact",
    "hierarchical": "any one of some regions is enough for the output",
}


def run(files: Files, work: Work[AttributionOptions], caller: Caller) -> Attributions:
    """Attribute each image. `files` and the options must have passed admission."""
    options, settings = work.options, work.settings
    stages, store = Stages(caller.on_progress), Cache(work.owner, settings)
    stages("inputs")
    model = Predictions(Checkpoint(files["model"], work.inputs["model"]), options.model, store, settings, stages)
    known, warnings = model.known_names()
    names = dict(enumerate(name_classes(options.model, known, len(model.head_weight), options.target)))
    warnings += unnamed_classes(options.model, list(names.values()))
    asked = [find_class(entry, names, "options") for entry in options.classes or []]

    with ExitStack() as stack:

        def usable(part: Part, readers: list[Reader]) -> tuple[list[Member], Outputs]:
            archive = stack.enter_context(open_dataset(files[part], settings, part, options.bit_depth))
            if readers:
                settings.check_limit("max_attribution_images", len(archive.images), "images", part)
            found = read_images(archive.images, readers, store, settings, part=part)
            if not found.names:
                raise UaceError("too_few_images", f"No image in `{part}` is readable. Send others.", part)
            warnings.extend([*archive.warnings, *left_out(found.unreadable, found.duplicates), *found.warnings])
            by_name = {member.name: member for member in archive.images}
            return [by_name[name] for name in found.names], found

        members, seen = usable("dataset", [model.reader])
        pool = _shuffled(*usable("background", []), options.seed) if "background" in files else []
        calls, evaluations = plan(options, len(members), len(pool), settings)
        used = calls if options.value == "marginal" or options.baseline == "reference" else 0
        fills, fresh = pool[:used], pool[used : used + xrt.MOST_BACKGROUNDS]
        if len(fresh) < xrt.FEWEST_BACKGROUNDS or not options.tested_regions:
            fresh = []

        @cache
        def backgrounds() -> tuple[list["Tensor"], list["Tensor"]]:
            prepared = [model.classifier.prepare(picture_of(member, settings)) for member in (*fills, *fresh)]
            return prepared[:used], prepared[used:]

        identity = [work.inputs["model"], work.inputs.get("background"), options.model_dump(exclude=_LABELS)]
        images, pictures, hits = [], [], 0
        for row, member in enumerate(members):

            def report(done: int = 0, row: int = row) -> None:
                each = evaluations * calls
                stages("attributing", row * each + min(done, each), len(members) * each)

            report()
            pixels = seen.arrays["pixels"][row]
            shelf = store.shelf(
                f"attributions/{pixels[0]:02x}",  # Each image lists its folder, so they are spread over many.
                [*identity, calls, evaluations, settings.max_pixels, pixels.tolist()],
                [pixels.tobytes()],
            )
            if not shelf.known.all():
                from uace_workers.attribution.regions import Regions

                batch_size = settings.images_a_batch(str(model.classifier.network.device))
                regions = Regions(model.classifier, picture_of(member, settings), options, batch_size)
                classes = {index: names[index] for index in asked or [int(seen.arrays["logits"][row].argmax())]}
                rng = np.random.default_rng([options.seed, *pixels.tolist()])  # Whatever else is in the job.
                result = regions.attribute("", classes, backgrounds(), evaluations, rng, report).model_dump_json()
                jpeg = thumbnails.jpeg(regions.picture(), _PICTURE_SIDE, 85)
                shelf.add([0], {"result": np.array([result.encode()]), "jpeg": np.array([jpeg])})
                shelf.save()
            hits += int(shelf.hit[0])
            image = ImageAttribution.model_validate_json(bytes(shelf.arrays["result"][0]))
            images.append(image.model_copy(update={"name": member.name}))
            pictures.append(bytes(shelf.arrays["jpeg"][0]))

    stages("storing")
    provenance = Provenance(
        inputs=work.inputs,
        options=options.model_dump(mode="json", exclude={"webhook"}),
        model=model.card.used,
        encoder=None,
        images=ImagesUsed(used=len(images), skipped=seen.unreadable + seen.duplicates),
        versions=library_versions(),
        device=model.device or "cpu",
        seconds=stages.seconds(),
        cache=seen.cache | {"attributions": CacheUse(hits=hits, misses=len(images) - hits)},
    )
    value_function = ValueFunction(
        kind=options.value or "baseline",
        baseline=options.baseline,
        target=options.target,
        background=[member.name for member in fills],
    )
    warnings += _warnings(images, options, untested=len(pool) > 1 and not fresh)
    outline = AttributionReport(
        id="",
        method=options.method,
        value_function=value_function,
        images=images,
        warnings=warnings,
        provenance=provenance,
    )
    return Attributions(outline, pictures)


def _shuffled(members: list[Member], found: Outputs, seed: int) -> list[Member]:
    """Return the images in an order that depends on their content and the seed, not on their names."""
    by_content = sorted(range(len(members)), key=lambda row: found.arrays["pixels"][row].tobytes())
    return [members[row] for row in np.random.default_rng(seed).permutation(by_content)]


def _warnings(images: list[ImageAttribution], options: AttributionOptions, *, untested: bool) -> Iterator[Notice]:
    if options.tolerance and (rough := [image.name for image in images if image.stopped == "budget"]):
        detail = f"The budget ran out before the tolerance was met for {quote_some(rough)}. See the standard errors."
        yield Notice(code="tolerance_not_met", detail=detail)
    if assumption := _ASSUMPTIONS.get(options.method):
        detail = f"`{options.method}` is an approximation that assumes {assumption}. `kernel` does not."
        yield Notice(code="approximate_method", detail=detail)
    if untested and options.tested_regions:
        detail = (
            f"Testing regions takes {xrt.FEWEST_BACKGROUNDS} `background` images beyond those of the value function."
        )
        yield Notice(code="regions_untested", detail=detail)
