"""One attribution job, from files to results."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from uace.contract.attributions import (
    AttributionOptions,
    AttributionReport,
    ExplainerFit,
    ImageAttribution,
    ValueFunction,
)
from uace.contract.report import CacheUse, ImagesUsed, Notice, Provenance
from uace.errors import quote_some
from uace.shapley import xrt
from uace_service.formats.archive import Member
from uace_service.results import Attributions
from uace_workers.attribution.attributor import Attributor
from uace_workers.cache import Cache, Shelf
from uace_workers.caller import Caller, Files
from uace_workers.classifiers.predictions import Checkpoint, Predictions
from uace_workers.images.image_pass import Outputs
from uace_workers.sharing.passes import Rest
from uace_workers.stages import Stages
from uace_workers.versions import library_versions
from uace_workers.work import Work

_ASSUMPTIONS = {
    "l_shapley": "only nearby regions interact",
    "c_shapley": "only nearby regions that touch interact",
    "hierarchical": "any one of some regions is enough for the output",
    "deep_lift": "each layer is a straight line between the baseline and the image",
    "deep_shap": "each layer is a straight line between a background image and the image",
    "fast_shap": "the image is like those in `background`",
    "vit_shapley": "the image is like those in `background`",
}
_FAIR_CORRELATION = 0.7


def run(files: Files, work: Work[AttributionOptions], caller: Caller) -> Attributions:
    """Attribute each image. `files` and the options must have passed admission."""
    options, settings = work.options, work.settings
    stages = Stages(caller.on_progress, caller.sharing)
    stages("inputs")
    checkpoint = Checkpoint(files["model"], work.inputs["model"])
    model = Predictions(checkpoint, options.model, Cache.of(work), settings, stages)
    with ExitStack() as stack:
        attributor = Attributor(files, work, model, stack)
        members, seen = attributor.usable("dataset", [model.reader], stages.next_pass("images"))
        attributor.plan.check_limits(len(members), settings)
        _train(attributor, stages)
        shelves = _attribute(attributor, members, seen, stages)
    images = [
        ImageAttribution.model_validate_json(bytes(shelf.arrays["result"][0])).model_copy(update={"name": member.name})
        for member, shelf in zip(members, shelves, strict=True)
    ]
    hits = sum(int(shelf.hit[0]) for shelf in shelves)

    stages("storing")
    training, cache = attributor.training, {"attributions": CacheUse(hits=hits, misses=len(images) - hits)}
    if trained := [bool(shelf.hit[0]) for shelf in training.shelves]:
        cache["training"] = CacheUse(hits=trained.count(True), misses=trained.count(False))
    provenance = Provenance(
        inputs=work.inputs,
        options=options.model_dump(mode="json", exclude={"webhook"}),
        model=model.card.used,
        encoder=None,
        images=ImagesUsed(used=len(images), skipped=seen.unreadable + seen.duplicates),
        versions=library_versions(),
        device=model.device or "cpu",
        seconds=stages.seconds(),
        cache=seen.cache | cache,
    )
    value_function = ValueFunction(
        kind=options.value or "baseline",
        baseline=options.baseline,
        target=options.target,
        background=[member.name for member in attributor.fills],
        surrogate=training.surrogate_fit(),
    )
    untested = len(attributor.pool) > 1 and not attributor.fresh
    outline = AttributionReport(
        id="",
        method=options.method,
        value_function=value_function,
        explainer=(explainer := training.explainer_fit()),
        images=images,
        warnings=[*attributor.warnings, *_warnings(images, options, explainer, untested=untested)],
        provenance=provenance,
    )
    return Attributions(outline, [bytes(shelf.arrays["jpeg"][0]) for shelf in shelves])


def _train(attributor: Attributor, stages: Stages) -> None:
    """Train what the job needs and the cache lacks. That is never split, but a worker's role may send it elsewhere."""
    if not attributor.training.shelves:
        return
    shared, calls = stages.next_pass("training"), attributor.plan.training_calls
    if not attributor.training.is_done:
        shared.before_loading(lambda: Rest([], [None], {}, 1, calls), calls)
        attributor.train(partial(stages, "training"))


def _attribute(attributor: Attributor, members: list[Member], seen: Outputs, stages: Stages) -> list[Shelf]:
    """Return each image's shelf, with its result on it."""
    pixels, predicted = list(map(bytes, seen.arrays["pixels"])), seen.arrays["logits"].argmax(axis=1).tolist()
    shelves, shared = list(map(attributor.shelf, pixels)), stages.next_pass("attributing")
    todo = [row for row, shelf in enumerate(shelves) if not shelf.known.all()]

    def rest(done: int) -> Rest:
        each = [(pixels[row].hex(), predicted[row]) for row in todo[done:]]
        return Rest([members[row] for row in todo[done:]], each, {}, len(members), attributor.plan.steps)

    if todo:
        shared.before_loading(partial(rest, 0), attributor.plan.steps)
        shared.start([attributor.load()])
    for done, row in enumerate(todo):
        tally = attributor.tally(len(members) - len(todo) + done, len(members), partial(stages, "attributing"))
        attributor.attribute(members[row], pixels[row], predicted[row], shelves[row], tally)
        shared.after(done + 1, len(todo) - done - 1, 1, partial(rest, done + 1))
    return shelves


def _warnings(
    images: list[ImageAttribution], options: AttributionOptions, explainer: ExplainerFit | None, *, untested: bool
) -> Iterator[Notice]:
    if options.tolerance and (rough := [image.name for image in images if image.stopped == "budget"]):
        detail = f"The budget ran out before the tolerance was met for {quote_some(rough)}. See the standard errors."
        yield Notice(code="tolerance_not_met", detail=detail)
    if assumption := _ASSUMPTIONS.get(options.method):
        detail = f"`{options.method}` is an approximation that assumes {assumption}. `kernel` does not."
        yield Notice(code="approximate_method", detail=detail)
    if explainer and (explainer.correlation or 0) < _FAIR_CORRELATION:
        detail = (
            f"On held-out images, the maps correlate with `kernel`'s by only {explainer.correlation or 0:.2f}. "
            "Send more `background` images and raise `training_budget`, or use `kernel`."
        )
        yield Notice(code="weak_explainer", detail=detail)
    if untested and options.tested_regions:
        detail = f"Testing regions takes {xrt.FEWEST_BACKGROUNDS} `background` images that the values did not use."
        yield Notice(code="regions_untested", detail=detail)
