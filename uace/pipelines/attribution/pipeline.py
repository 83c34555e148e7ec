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
from uace.inputs.archive import Member
from uace.inputs.files import Files
from uace.networks.cache import Cache, CachedRows
from uace.networks.classifiers.predictions import Checkpoint, Predictions
from uace.networks.images.image_pass import Outputs
from uace.networks.versions import library_versions
from uace.pipelines.attribution.attributor import Attributor
from uace.pipelines.caller import Caller
from uace.results.records import Attributions
from uace.running.passes import RemainingItems
from uace.running.stages import Stages
from uace.running.work import Work
from uace.shapley import xrt

_ASSUMPTIONS = {
    "l_shapley": "only nearby regions interact",
    "c_shapley": "only nearby regions that touch interact",
    "hierarchical": "any one of some regions is enough for the output",
    "deep_lift": "each layer is linear between the baseline and the image",
    "deep_shap": "each layer is linear between a background image and the image",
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
        members, outputs = attributor.usable("dataset", [model.reader], stages.next_pass("images"))
        attributor.plan.check_limits(len(members), settings)
        _train(attributor, stages)
        all_cached = _attribute(attributor, members, outputs, stages)
    images = [
        ImageAttribution.model_validate_json(bytes(cached.arrays["result"][0])).model_copy(update={"name": member.name})
        for member, cached in zip(members, all_cached, strict=True)
    ]
    hits = sum(int(cached.hit[0]) for cached in all_cached)

    stages("storing")
    training = attributor.training
    cache = {"attributions": CacheUse(hits=hits, misses=len(images) - hits)}
    if trained := [bool(cached.hit[0]) for cached in training.all_cached]:
        cache["training"] = CacheUse(hits=trained.count(True), misses=trained.count(False))
    provenance = Provenance(
        inputs=work.inputs,
        options=options.model_dump(mode="json", exclude={"webhook"}),
        model=model.card.used,
        encoder=None,
        images=ImagesUsed(used=len(images), skipped=outputs.unreadable + outputs.duplicates),
        versions=library_versions(),
        device=model.device or "cpu",
        seconds=stages.seconds(),
        cache=outputs.cache | cache,
    )
    value_function = ValueFunction(
        kind=options.value or "baseline",
        baseline=options.baseline,
        target=options.target,
        background=[member.name for member in attributor.fills],
        surrogate=training.surrogate_fit(),
    )
    untested = len(attributor.pool) > 1 and not attributor.test_fills
    outline = AttributionReport(
        id="",
        method=options.method,
        value_function=value_function,
        explainer=(explainer := training.explainer_fit()),
        images=images,
        warnings=[*attributor.warnings, *_warnings(images, options, explainer, untested=untested)],
        provenance=provenance,
    )
    return Attributions(outline, [bytes(cached.arrays["jpeg"][0]) for cached in all_cached])


def _train(attributor: Attributor, stages: Stages) -> None:
    """Train whatever is not cached. Training is never split, but `worker_role` may send it to another worker."""
    if not attributor.training.all_cached:
        return
    shared = stages.next_pass("training")
    calls = attributor.plan.training_calls
    if not attributor.training.is_done:
        shared.before_loading(lambda: RemainingItems([], [None], {}, 1, calls), calls)
        attributor.train(partial(stages, "training"))


def _attribute(attributor: Attributor, members: list[Member], outputs: Outputs, stages: Stages) -> list[CachedRows]:
    """Return each image's result, computing those that are not cached."""
    pixels = list(map(bytes, outputs.arrays["pixels"]))
    predicted = outputs.arrays["logits"].argmax(axis=1).tolist()
    all_cached = list(map(attributor.lookup, pixels))
    shared = stages.next_pass("attributing")
    todo = [row for row, cached in enumerate(all_cached) if not cached.known.all()]

    def rest(done: int) -> RemainingItems:
        each = [(pixels[row].hex(), predicted[row]) for row in todo[done:]]
        return RemainingItems([members[row] for row in todo[done:]], each, {}, len(members), attributor.plan.steps)

    if todo:
        shared.before_loading(partial(rest, 0), attributor.plan.steps)
        shared.start([attributor.load()])
    for done, row in enumerate(todo):
        count_calls = attributor.call_counter(
            len(members) - len(todo) + done, len(members), partial(stages, "attributing")
        )
        attributor.attribute(members[row], pixels[row], predicted[row], all_cached[row], count_calls)
        shared.after(done + 1, len(todo) - done - 1, 1, partial(rest, done + 1))
    return all_cached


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
            f"On held-out images, the maps have a correlation of only {explainer.correlation or 0:.2f} with those of "
            "`kernel`. Send more `background` images and raise `training_budget`, or use `kernel`."
        )
        yield Notice(code="weak_explainer", detail=detail)
    if untested and options.tested_regions:
        detail = (
            f"The regions were not tested. That needs {xrt.FEWEST_BACKGROUNDS} `background` images besides those used "
            "to compute the values."
        )
        yield Notice(code="regions_untested", detail=detail)
