"""One explanation, from files to results. It needs no Celery and no database."""

import logging
from collections.abc import Callable, Mapping
from typing import BinaryIO
from warnings import catch_warnings

from uace.contract.jobs import Failure, Progress
from uace.contract.methods import MethodName
from uace.contract.options import Options, Part
from uace.contract.report import ImagesUsed, MethodResult, Notice, Provenance
from uace.errors import UaceError, quote_some
from uace.methods.base import Estimate, Probe
from uace.methods.registry import run_method
from uace_service.admission.explanation import check_image_count
from uace_service.classes import choose_classes
from uace_service.formats.activations import ActivationsFile
from uace_service.formats.annotations import must_be_complete, read_annotations
from uace_service.formats.concepts import ConceptList, read_concepts
from uace_service.results import Results, Summary
from uace_workers.encoders.embeddings import EncoderChanged
from uace_workers.explanation import diagnostics, summarise
from uace_workers.explanation.measure import run_networks
from uace_workers.explanation.measurements import Observations
from uace_workers.images import thumbnails
from uace_workers.stages import Stages
from uace_workers.versions import library_versions
from uace_workers.work import Work

log = logging.getLogger(__name__)


def explain(files: Mapping[Part, BinaryIO], work: Work, on_progress: Callable[[Progress], None]) -> Results:
    """`files` and the options are those that `uace_service.admission.explanation.admit` passed and returned."""
    options, stages = work.options, Stages(on_progress)
    stages("inputs")
    concepts = read_concepts(files["concepts"], work.settings)
    try:
        seen = observe(files, concepts, work, stages)
    except EncoderChanged:
        seen = observe(files, concepts, work, stages)

    stages("estimating", 0, len(options.methods))
    probe = seen.probe(options, concepts.names)
    aucs = seen.aucs(len(concepts.names))
    warnings = [
        *concepts.warnings,
        *seen.warnings,
        *diagnostics.image_warnings(seen),
        *diagnostics.encoder_warnings(aucs, concepts.names),
        *diagnostics.concept_warnings(probe, concepts.names),
        *diagnostics.logit_warnings(probe, seen),
    ]
    methods: dict[str, MethodResult] = {}
    estimates: dict[str, Estimate] = {}
    for done, name in enumerate(options.methods):
        stages("estimating", done, len(options.methods))
        try:
            estimates[name] = _estimate(name, probe, options, warnings)
        except UaceError as error:
            if done == 0:
                raise
            methods[name] = MethodResult(status="failed", error=Failure(code=error.code, detail=error.detail))
        else:
            methods[name] = MethodResult(status="succeeded", fidelity=summarise.fidelity(estimates[name]))
            warnings += diagnostics.method_warnings(name, estimates[name], seen)

    uace = estimates.get("uace")
    noise = uace.noise if uace and uace.noise is not None else probe.noisy.noise
    described = summarise.concepts(concepts.names, probe, noise, aucs, seen.images or [])
    columns = [row for name in estimates for row in summarise.class_columns(name, estimates[name], seen.reported)]
    agreement = summarise.agreements(estimates, seen.reported)
    pictures = {}
    if "pixels" in seen.arrays:
        stages("thumbnails")
        shown = thumbnails.evidence_images(described, estimates.values(), seen.reported)
        pixels = dict(zip(seen.images or [], seen.arrays["pixels"], strict=True))
        pictures = thumbnails.make_thumbnails(files["dataset"], {name: pixels[name].tobytes() for name in shown}, work)

    stages("storing")
    provenance = Provenance(
        inputs=work.inputs,
        options=options.model_dump(mode="json", exclude={"webhook"}),
        model=seen.model,
        encoder=seen.encoder,
        images=ImagesUsed(used=len(seen), skipped=seen.unreadable + seen.duplicates),
        versions=library_versions(),
        cache=seen.cache,
        device=seen.device,
        seconds=stages.rounded(),
    )
    summary = Summary(
        classes={index: seen.class_names[index] for index in seen.reported},
        methods=methods,
        groups=[members.tolist() for members in uace.groups.members] if uace and uace.groups else [],
        agreement=agreement,
        warnings=warnings,
        provenance=provenance,
        logits=len(seen.class_names),
        predicted=dict(zip(seen.reported, probe.predicted.sum(axis=0)[seen.reported].tolist(), strict=True)),
    )
    return Results(summary, described, columns, summarise.measurements(seen), pictures)


def observe(files: Mapping[Part, BinaryIO], concepts: ConceptList, work: Work, stages: Stages) -> Observations:
    """Features, logits and concept values for each usable image, from whichever parts were sent."""
    seen, options, settings = Observations(), work.options, work.settings
    wants_clip = options.concept_source == "clip"
    annotations, unused = None, []
    if "annotations" in files:
        complete = must_be_complete(options)
        annotations = read_annotations(files["annotations"], concepts.names, settings, complete=complete)

    if "activations" in files:
        given = ActivationsFile(files["activations"], concepts, settings)
        seen.class_names, seen.reported = choose_classes(
            options, given.class_names, given.shapes["logits"][1], len(concepts.names), settings
        )
        keys = ["features", "logits", *(["similarities"] if wants_clip else [])]
        seen.arrays = {key: given.matrix(key) for key in keys if key in given.shapes}
        seen.images = given.images
        seen.head_weight = given.matrix("head_weight") if "tcav" in options.methods else None
        unused += [f"activations: {key}" for key in given.unused]

    if "model" in files or (wants_clip and "similarities" not in seen.arrays):
        run_networks(seen, files, concepts.names, annotations, work, stages)
    elif "dataset" in files:
        unused.append("dataset")

    if annotations:
        seen.arrays["annotations"], seen.annotated = annotations.for_images(seen.images or []), annotations.positions
        if (extra := len(annotations.images) - len(seen)) > len(seen.unreadable) + len(seen.duplicates):
            unused.append(f"annotations: {extra:,} rows that match no usable image")
    if unused:
        detail = f"Sent but not used, with `concept_source` {options.concept_source}: {quote_some(unused)}."
        seen.warnings.append(Notice(code="input_unused", detail=detail))
    seen.settle()
    check_image_count(len(seen), "activations" if "activations" in files else "dataset")
    return seen


def _estimate(name: MethodName, probe: Probe, options: Options, notices: list[Notice]) -> Estimate:
    try:
        with catch_warnings(record=True) as caught:
            estimate = run_method(name, probe, options.method_options)
    except MemoryError:
        raise
    except Exception as error:
        log.exception("The method %s failed", name)
        raise UaceError("method_failed", f"`{name}` failed on these inputs ({error}). Try another method.") from error
    if any(warning.category.__name__ == "ConvergenceWarning" for warning in caught):
        detail = f"A fit of `{name}` stopped before it converged, so its weights are rough. Raise its penalty."
        notices.append(Notice(code="not_converged", detail=detail))
    return estimate
