"""The stage that measures features, logits and concept values for each usable image, from whichever parts were sent.

torch is imported only if the cache lacks something.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from uace.contract.options import Options
from uace.contract.report import Notice, SkippedImage
from uace.edits.edit_pass import check_images
from uace.errors import UaceError, quote_some
from uace.inputs.activations import ActivationsFile
from uace.inputs.admission.explanation import check_image_count
from uace.inputs.archive import Member
from uace.inputs.image_names import candidates, match_names
from uace.networks import patch_features
from uace.networks.cache import Cache
from uace.networks.classifiers.predictions import ModelSource, Predictions
from uace.networks.encoders.embeddings import EncoderChanged
from uace.networks.encoders.sources import Source
from uace.networks.images.image_pass import Reader, read_images
from uace.pipelines.explanation.expected import (
    after_replacing,
    check_logits,
    check_model,
    once_confirmed,
    once_depth_confirmed,
)
from uace.pipelines.explanation.measurements import Measurements, Origin, PerImage
from uace.pipelines.explanation.networks import finite, run_networks
from uace.pipelines.explanation.read import Inputs
from uace.pipelines.explanation.true_classes import TrueClasses, find_true_classes
from uace.results.classes import choose_classes, unnamed_classes
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.label_sets import LabelSets


def measure(inputs: Inputs, work: Work, stages: Stages) -> Measurements:
    try:
        found = _measure(inputs, work, stages)
    except EncoderChanged:  # The cache was read with the encoder's old digests, so start again.
        found = _measure(inputs, work, stages)
    found = _without_repeats(_with_annotations(found, inputs, work), inputs)
    check_image_count(len(found.images), "activations" if inputs.activations else "dataset")
    warnings = [*found.warnings, *unnamed_classes(work.options.model, found.class_names)]
    is_multi_label = work.options.model.task == "multi_label" and len(found.class_names) > 1
    label_sets = LabelSets() if is_multi_label else None
    return replace(found, warnings=warnings, label_sets=label_sets, metadata=inputs.metadata)


def _measure(inputs: Inputs, work: Work, stages: Stages) -> Measurements:
    if inputs.activations:
        return _from_activations(inputs.activations, inputs, work, stages)
    assert inputs.model
    return _from_model(inputs.model, inputs, work, stages)


def _from_model(source: ModelSource, inputs: Inputs, work: Work, stages: Stages) -> Measurements:
    assert inputs.dataset
    options = work.options
    concepts = inputs.concepts.names
    cache = Cache.of(work)
    if options.discover or (concepts and options.concept_source == "clip"):
        Source.of(options.encoder, work.settings).digest_meanwhile()
    model = Predictions(
        source, options.model, cache, work.settings, stages, will_find_preprocessing=bool(inputs.expected)
    )
    known_names, warnings = model.known_names()
    class_names, reported = choose_classes(options, known_names, len(model.head_weight), len(concepts), work.settings)
    members = inputs.dataset.images
    layer_readers = _layer_readers(model, len(class_names), options)
    truth, doubts = find_true_classes(inputs, [member.name for member in members], class_names, work)
    tables = {"labels": list(truth.by_image)} if truth and truth.source == "labels" else {}
    if inputs.annotations and not inputs.annotations.lists_presence:
        tables = {"annotations": inputs.annotations.images} | tables
    taken = _listed_first([member for member in members if inputs.takes(member.name)], tables, cache, work)
    check_images(inputs.edits, taken, cache, work.settings)
    expected = model.card.expected
    if inputs.expected:
        before = model.card.used
        expected = check_model(inputs.expected, model, members, class_names, work, stages)
        warnings = after_replacing(once_confirmed(warnings), before, model.card.used)

    # Read `model.reader` only now, since the check may have changed the preprocessing.
    readers = [model.reader, *layer_readers]
    if options.discover or options.edits:
        model.kept.expect(model.reader.kind)
    if not inputs.edits.masks and (options.discover or any(edit.needs_masks for edit in options.edits)):
        model.kept.expect(patch_features.KIND, patch_features.prepare)
    has_labels = truth is not None
    results = run_networks(taken, readers, inputs, work, stages, class_names, has_labels=has_labels, kept=model.kept)
    rows = PerImage(
        features=finite(results.outputs, "features"),
        logits=finite(results.outputs, "logits"),
        layer_outputs=finite(results.outputs, "layer") if layer_readers else None,
        layer_gradients=finite(results.outputs, "gradients") if layer_readers else None,
        **results.rows,
    )
    device = model.device if model.device and model.device != "cpu" else results.origin.device
    origin = replace(results.origin, model=model.card.used, device=device, expected=expected)
    warnings = [*_dataset_warnings(inputs, truth, work), *warnings, *results.warnings, *doubts]
    if inputs.expected:
        warnings = once_depth_confirmed(warnings, inputs.expected, members, work)
    found = Measurements(
        results.outputs.names, rows, concepts, class_names, reported, model.head_weight, origin, warnings
    )
    return replace(found, model=model, true_classes=truth)


def _layer_readers(model: Predictions, classes: int, options: Options) -> list[Reader]:
    """Return the reader of the inner layer that `tcav` works at, if the job names one."""
    if not options.model.layer or "tcav" not in options.methods:
        return []
    if options.model.task == "multi_label" and classes > 1:
        detail = (
            "With `model.layer`, `tcav` needs a single top class, which a multi-label model does not have. Leave out "
            "`model.layer`."
        )
        raise UaceError("invalid_options", detail, "options")
    return [model.layer_reader(options.model.layer, centre_logits=options.target == "centred_logit")]


def _from_activations(given: ActivationsFile, inputs: Inputs, work: Work, stages: Stages) -> Measurements:
    options = work.options
    concepts = inputs.concepts.names
    features = given.matrix("features")
    known_names = given.class_names
    warnings = list[Notice]()
    head_weight = None
    if inputs.head:
        from uace.networks.classifiers.lone_head import run_head

        head = run_head(inputs.head, features, options.model, work.settings)
        features, logits, head_weight, warnings = head.features, head.logits, head.weight, head.warnings
        known_names = known_names or head.class_names
        if "logits" in given.shapes:
            head.check_against(given.matrix("logits"))
    else:
        logits = given.matrix("logits")
        head_weight = given.matrix("head_weight") if "tcav" in options.methods else None
    class_names, reported = choose_classes(options, known_names, logits.shape[1], len(concepts), work.settings)
    has_similarities = options.concept_source == "clip" and "similarities" in given.shapes
    rows = PerImage(features, logits, given.matrix("similarities") if has_similarities else None)
    images = given.images or [f"row {row}" for row in range(len(logits))]
    expected = check_logits(inputs.expected, logits, images, class_names, options) if inputs.expected else None
    if expected:
        warnings = once_confirmed(warnings)
    origin = Origin(expected=expected)
    truth, doubts = find_true_classes(inputs, images, class_names, work)
    warnings += doubts
    found = Measurements(
        images, rows, concepts, class_names, reported, head_weight, origin, warnings, true_classes=truth
    )
    return _with_images(found, inputs.dataset.images, inputs, work, stages) if inputs.dataset else found


def _with_images(found: Measurements, packed: list[Member], inputs: Inputs, work: Work, stages: Stages) -> Measurements:
    """Match the rows of an activations file to the dataset's images, and add what is measured on those images."""
    warnings = [*_dataset_warnings(inputs, found.true_classes, work), *found.warnings]
    places = match_names(found.images, [member.name for member in packed], "dataset")
    row_of = {packed[place].name: row for row, place in enumerate(places)}
    if extra := [member.name for member in packed if member.name not in row_of]:
        detail = (
            "These images were left out, because they are in the dataset but not in the activations file: "
            f"{quote_some(extra)}."
        )
        warnings.append(Notice(code="files_ignored", detail=detail))
    members = [one for one in packed if one.name in row_of and inputs.takes(found.images[row_of[one.name]])]
    results = run_networks(members, [], inputs, work, stages, found.class_names, has_labels=bool(found.true_classes))
    rows = found.rows.keep_only(np.array([row_of[name] for name in results.outputs.names]))
    rows = replace(rows, **results.rows)
    origin = replace(results.origin, expected=found.origin.expected)
    return replace(found, images=results.outputs.names, rows=rows, origin=origin, warnings=warnings + results.warnings)


def _dataset_warnings(inputs: Inputs, truth: TrueClasses | None, work: Work) -> list[Notice]:
    """Warn of the dataset's files that are not images. Metadata files are listed only if nothing was read from them."""
    dataset = inputs.dataset
    assert dataset
    gave_annotations = inputs.annotations and "annotations" not in work.inputs
    gave_labels = truth and truth.source == "metadata"
    gave_clusters = inputs.cluster_column and inputs.cluster_column[0] == "dataset"
    gave_metadata = truth and "dataset" in inputs.metadata.parts
    used = dataset.table_files if gave_annotations or gave_labels or gave_clusters or gave_metadata else []
    return replace(dataset, other_files=[name for name in dataset.other_files if name not in used]).warnings


def _listed_first(members: list[Member], tables: Mapping[str, list[str]], cache: Cache, work: Work) -> list[Member]:
    """Sort images with a row in every table to the front, so that of two duplicates the one with a row is kept.

    `tables` maps each table's part to its image names. If a usable image has no row, fail now rather than after the
    networks have run.
    """
    names = [member.name for member in members]
    rowless = {
        name
        for listed in tables.values()
        for name, rows in zip(names, candidates(names, listed), strict=True)
        if not rows
    }
    members = sorted(members, key=lambda member: member.name in rowless)
    usable = read_images(members, [], cache, work.settings).names if rowless else names
    for part, listed in tables.items():
        match_names(usable, listed, part)
    return members


def _with_annotations(found: Measurements, inputs: Inputs, work: Work) -> Measurements:
    """Add each image's annotations, and warn of uploads that were not used."""
    unused = list(inputs.unused)
    if annotations := inputs.annotations:
        rows = replace(found.rows, annotations=annotations.for_images(found.images))
        warnings = [*found.warnings, *annotations.warnings]
        listed = set(annotations.listed(found.images))
        if rowless := [name for at, name in enumerate(found.images) if at not in listed]:
            detail = (
                "The annotations list only the concepts that are present, so these images with no row were assumed to "
                f"have none: {quote_some(rowless)}."
            )
            warnings.append(Notice(code="absence_assumed", detail=detail))
        found = replace(found, rows=rows, annotated=annotations.positions, warnings=warnings)
        skipped = len(found.origin.unreadable) + len(found.origin.duplicates)
        skipped += inputs.sample.stopping.available - inputs.sample.stopping.images if inputs.sample else 0
        if (extra := len(annotations.images) - len(listed)) > skipped:
            unused.append(f"annotations: {extra:,} rows that match no usable image")
    if not unused:
        return found
    source = f", with `concept_source` {work.options.concept_source}" if work.options.concept_source else ""
    detail = f"Sent but not used{source}: {quote_some(unused)}."
    return replace(found, warnings=[*found.warnings, Notice(code="input_unused", detail=detail)])


def _without_repeats(found: Measurements, inputs: Inputs) -> Measurements:
    """Drop duplicate rows, unless that was already done by pixels, and sort the rest by their content.

    A duplicate would leak into leave-one-out fits. The row order determines the folds, so sorting makes results
    independent of how the images were named or listed.
    """
    features, first_logit = found.rows.features, found.rows.logits[:, 0]
    ties = () if (pixels := found.rows.pixels) is None else pixels.T[:8]
    order = np.lexsort((*ties, first_logit, features @ np.sqrt(np.arange(2, features.shape[1] + 2))))
    _, value, count = np.unique(first_logit, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(count[value] > 1).tolist() if pixels is None else []
    if inputs.activations and inputs.activations.images:
        suspects.sort(key=found.images.__getitem__)
    first_with: dict[int, int] = {}
    repeats: dict[int, SkippedImage] = {}
    for row in suspects:
        if (first := first_with.setdefault(hash(found.rows.content(row)), row)) != row:
            repeats[row] = SkippedImage(name=found.images[row], reason=f"it is a duplicate of {found.images[first]}")
    kept = order[~np.isin(order, list(repeats))]
    origin = replace(found.origin, duplicates=[*found.origin.duplicates, *repeats.values()])
    return replace(found, images=[found.images[row] for row in kept], rows=found.rows.keep_only(kept), origin=origin)
