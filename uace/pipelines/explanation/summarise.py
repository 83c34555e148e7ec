"""The last stage: put the estimates, their warnings, evidence images and provenance into the form that is stored."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from uace.audit.metadata_table import metadata_table
from uace.contract.report import Concept, ImagesUsed, MethodResult, Provenance
from uace.methods.base import Estimate
from uace.networks.cache import Cache
from uace.networks.images.thumbnails import make_thumbnails
from uace.networks.versions import library_versions
from uace.pipelines.explanation import diagnostics, tabulate
from uace.pipelines.explanation.edit_results import edit_results
from uace.pipelines.explanation.estimate import Estimates
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.performance import misreading_warnings, performance
from uace.pipelines.explanation.performance_by_label import misreading_warnings_by_label, performance_by_label
from uace.pipelines.explanation.read import Inputs
from uace.pipelines.explanation.repair import Repaired
from uace.results.classes import label_names
from uace.results.finished import JobInMemory
from uace.results.records import Results, Summary
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Floats, blocks
from uace.stats.separation import auc, present_by_annotation

MOST_THUMBNAILS = 2000
THUMBNAILS_TO_LABEL = 600


def summarise(
    inputs: Inputs, measured: Measurements, estimates: Estimates, repaired: Repaired | None, work: Work, stages: Stages
) -> Results:
    probe = estimates.probe
    fitted = estimates.succeeded
    reported = measured.reported
    aucs = _aucs(measured)
    uace, concepts = fitted.get("uace"), []
    if measured.concepts:
        noise = uace.noise if uace and uace.noise is not None else probe.independent.noisy.noise
        concepts = tabulate.concepts(measured.concepts, probe, noise, aucs, measured.images)
    columns = [
        entry
        for name, fit in fitted.items()
        for entry in tabulate.class_columns(name, fit, measured, estimates.of_any_method)
    ]
    warnings = [*inputs.concepts.warnings, *measured.warnings, *diagnostics.diagnose(measured, estimates, aucs)]
    agreement = tabulate.agreements(fitted, reported)
    edits = edit_results(measured)
    accuracy = None
    if measured.true_classes and measured.label_sets:
        has = measured.true_classes.of(measured.images)
        source = measured.true_classes.source
        accuracy = performance_by_label(
            has, source, probe.logits, measured.class_names, measured.images, measured.clusters
        )
        warnings = [*misreading_warnings_by_label(has, probe.logits), *warnings]
    elif measured.true_classes and measured.labels is not None:
        names = label_names(measured.class_names)
        source = measured.true_classes.source
        accuracy = performance(measured.labels, source, probe.logits, names, measured.images, measured.clusters)
        warnings = [*misreading_warnings(accuracy, len(names), measured.labels, measured.clusters), *warnings]

    thumbnails = {}
    if inputs.dataset and measured.rows.pixels is not None:
        stages("thumbnails")
        pixels = dict(zip(measured.images, measured.rows.pixels, strict=True))
        mistaken = [mistake.image for mistake in accuracy.mistakes] if accuracy else []
        wanted = [*mistaken, *_evidence_images(concepts, fitted.values(), reported)]
        if measured.concepts or measured.searched:  # Add a sample for manual labelling, chosen by pixel digest.
            others = sorted(measured.images, key=lambda name: pixels[name].tobytes())
            wanted += others[:THUMBNAILS_TO_LABEL]
        shown = {name: pixels[name].tobytes() for name in wanted}
        thumbnails = make_thumbnails(inputs.dataset, shown, Cache.of(work), work.settings)

    summary = Summary(
        classes={index: measured.class_names[index] for index in reported},
        methods={name: _method_result(name, estimates) for name in work.options.methods if measured.concepts},
        decoys=tabulate.decoy_levels(estimates.decoys, reported),
        interactions={name: fit.interactions for name, fit in fitted.items() if fit.interactions},
        agreement=agreement,
        warnings=warnings,
        provenance=_provenance(inputs, measured, work, stages),
        logits=len(measured.class_names),
        predicted=dict(zip(reported, probe.predicted.sum(axis=0)[reported].tolist(), strict=True)),
        class_names=measured.class_names,
        performance=accuracy,
        edits=edits.outlines,
        searched=measured.searched,
        subject_masks=measured.subject_masks,
        repair=repaired.report if repaired else None,
    )
    by_image = tabulate.image_columns(measured) | edits.columns | tabulate.surrogates(fitted)
    if measured.label_sets:  # Store this last, when every predicted set of classes has a number.
        by_image["label_sets", 0] = measured.label_sets.table()
    if repaired and repaired.report.helps:
        by_image["repair", 0] = np.frombuffer(repaired.file, np.uint8)
    results = Results(summary, concepts, columns, by_image, thumbnails | edits.pictures)
    metadata = metadata_table(JobInMemory(work.id, results))
    return replace(results, summary=summary.model_copy(update={"metadata": metadata}))


def _aucs(measured: Measurements) -> Floats:
    """Return the AUC of each concept's similarities against its annotations, (K,), with NaN where it lacks either."""
    found, rows = np.full(len(measured.concepts), np.nan), measured.rows
    if rows.annotations is not None and rows.similarities is not None:
        for some in blocks(len(measured.annotated), 64):
            positions = measured.annotated[some]
            found[positions] = auc(rows.similarities[:, positions], present_by_annotation(rows.annotations[:, some]))
    return found


def _evidence_images(concepts: Sequence[Concept], estimates: Iterable[Estimate], classes: Sequence[int]) -> list[str]:
    """Name the images that get a thumbnail, starting with those of the concepts that score highest for some class."""
    strength = np.zeros(len(concepts))
    for estimate in estimates:
        size = np.abs(estimate.score[classes])
        strength = np.maximum(strength, (size / np.maximum(size.max(axis=1, keepdims=True), 1e-300)).max(axis=0))
    ordered = (concepts[at].evidence for at in np.argsort(-strength, kind="stable"))
    return list(dict.fromkeys(name for e in ordered for name in (*e.most, *e.least, *e.ambiguous)))[:MOST_THUMBNAILS]


def _method_result(name: str, estimates: Estimates) -> MethodResult:
    if name in estimates.failed:
        return MethodResult(status="failed", error=estimates.failed[name])
    return MethodResult(status="succeeded", fidelity=tabulate.fidelity(estimates.succeeded[name]))


def _provenance(inputs: Inputs, measured: Measurements, work: Work, stages: Stages) -> Provenance:
    origin = measured.origin
    return Provenance(
        inputs=work.inputs,
        options=work.options.model_dump(mode="json", exclude={"webhook"}),
        model=origin.model,
        encoder=origin.encoder,
        images=ImagesUsed(
            used=len(measured.images),
            independent=measured.clusters.count,
            skipped=origin.unreadable + origin.duplicates,
        ),
        expected=origin.expected,
        sequential=inputs.sample.stopping if inputs.sample else None,
        versions=library_versions(),
        cache=origin.cache,
        device=origin.device,
        seconds=stages.seconds(),
    )
