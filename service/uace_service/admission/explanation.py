"""The checks that can refuse an explanation at submission, without torch and without reading large arrays."""

import os
from collections.abc import Mapping
from typing import BinaryIO

from uace.contract.options import ModelOptions, Options
from uace.contract.parts import Part
from uace.errors import UaceError, suggest
from uace.names import find_concepts, find_subject, place_of
from uace_service.admission.edits import check_edits
from uace_service.classes import choose_classes
from uace_service.discovery.battery import standard_edits
from uace_service.discovery.vocabulary import tag_names
from uace_service.encoders import check_encoder
from uace_service.formats.activations import ActivationsFile
from uace_service.formats.annotations import must_be_complete, read_annotations
from uace_service.formats.archive import decompressor, open_archive
from uace_service.formats.checkpoint import Kind, checkpoint_kind, split_architecture
from uace_service.formats.concepts import NO_CONCEPTS, ConceptList, read_concepts
from uace_service.formats.examples import examples_by_concept
from uace_service.formats.image_names import candidates, match_names
from uace_service.formats.labels import read_labels
from uace_service.formats.model_folder import ModelFolder
from uace_service.formats.zips import open_zip
from uace_service.settings import Settings

Files = Mapping[Part, BinaryIO]
MIN_IMAGES = 5
_LAYER_NEEDS_PYTORCH = "`tcav` at `model.layer` needs a PyTorch model, for its gradients."
# Larger annotations and labels, like compressed tars, would hold up the API; the worker checks them.
_TABLE_BYTES_CHECKED = 5_000_000


def admit(files: Files, options: Options, settings: Settings, *, model_in_memory: bool = False) -> Options:
    """Check the parts against each other, and return the options with the defaults that depend on them settled."""
    is_unguided = "concepts" not in files and not options.edits and "dataset" in files
    options = options.model_copy(update={"discover": is_unguided if options.discover is None else options.discover})
    if not (options.edits or options.discover) or files.keys() & {"annotations", "examples"}:
        require("concepts" in files, "concepts", "Send a concept list as `concepts`, one concept a line.")
    if ("model" in files or model_in_memory) and "activations" in files:
        raise UaceError("conflicting_parts", "Send `model` or `activations`, not both.", "activations")
    encoder = options.encoder if "encoder" in options.model_fields_set else settings.default_encoder
    check_encoder(encoder, settings)
    options = options.model_copy(update={"encoder": encoder})
    if options.discover:
        require("dataset" in files, "dataset", "Discovery looks at the images. Send a zip or tar of them as `dataset`.")
    elif options.facets:
        raise UaceError("invalid_options", 'Only discovery uses `facets`. Add `"discover": true`.', "options")
    concepts = read_concepts(files["concepts"], settings) if "concepts" in files else NO_CONCEPTS

    if "activations" in files:
        check_edits(files, options, None, settings)
        activations = _check_activations(files, concepts, options, settings)
    else:
        activations = None
        has_model = model_in_memory or "model" in files
        require(has_model, "model", "Send a checkpoint as `model`, or its outputs as `activations`.")
        require("dataset" in files, "dataset", "Send a zip or tar of probe images as `dataset`.")
        if not model_in_memory:
            _check_model(files, options, settings)
        if names := options.model.class_names:
            choose_classes(options, None, len(names), len(concepts.names), settings)
    has_similarities = activations is not None and "similarities" in activations.shapes

    has_clip = has_similarities or "dataset" in files
    source: str | None = options.concept_source or (
        "annotations" if "annotations" in files and not has_clip else "clip"
    )
    if not concepts.names:
        source = None
    elif source == "clip":
        require(has_clip, "dataset", "Send `dataset` or `annotations`, or add `similarities` to the .npz.")
    else:
        require("annotations" in files, "annotations", "Send `annotations`, the concept source you chose.")
    if "simple" in options.methods:
        require("annotations" in files, "annotations", "The method `simple` needs `annotations`.")
    if "examples" in files and (source != "clip" or has_similarities):
        detail = "`examples` need the encoder, which annotations or `similarities` replace. Leave one out."
        raise UaceError("conflicting_parts", detail, "examples")

    for test in (options.method_options.skit, options.method_options.c_skit):
        find_concepts(test.concepts or [], concepts.names, "options")
    edits = [*(edit.name for edit in options.edits), *standard_edits(options, has_masks="masks" in files)]
    tags = tag_names(options) if options.discover else []
    for rule in options.gates:
        if find_subject(rule, edits, concepts.names, tags, "options") is None:
            find_concepts([*rule.subject, *(rule.controls or [])], concepts.names, "options")
        if rule.expect == "faithful":
            require(bool(concepts.names), "concepts", "A rule expects `faithful`, which is about concepts.")
        if rule.method and rule.method not in options.methods:
            raise UaceError("unknown_method", f"A rule asks for `{rule.method}`. Add it to `methods`.", "options")

    if options.repair and place_of(options.repair.concept, [*edits, *tags]) is None:
        if place_of(wanted := options.repair.concept, concepts.names) is None:
            hint = suggest(wanted, [*edits, *concepts.names, *tags])
            raise UaceError("unknown_concept", f"No concept or edit to repair is named {wanted!r}.{hint}", "options")
        require("annotations" in files, "annotations", f"A repair needs annotations of {wanted!r}, or such an edit.")

    options = options.model_copy(update={"concept_source": source})
    _check_images(files, activations.images if activations else None, concepts, options, settings)
    return options


def _check_activations(files: Files, concepts: ConceptList, options: Options, settings: Settings) -> ActivationsFile:
    activations = ActivationsFile(files["activations"], concepts, settings)
    count, logits = activations.shapes["logits"]
    check_image_count(count, "activations")
    choose_classes(options, activations.class_names, logits, len(concepts.names), settings)
    if activations.images is None and files.keys() & {"dataset", "annotations", "labels"}:
        detail = "Add `images`, each row's file name, to the activations file, so that rows can be matched."
        raise UaceError("invalid_activations", detail, "activations")
    if "tcav" in options.methods:
        require(not options.model.layer, "model", _LAYER_NEEDS_PYTORCH)
        if "head_weight" not in activations.shapes:
            detail = "`tcav` needs gradients. Add `head_weight`, the last layer's weight, to the activations file."
            raise UaceError("invalid_activations", detail, "activations")
    return activations


def check_checkpoint(file: BinaryIO, options: ModelOptions, settings: Settings) -> Kind:
    kind = checkpoint_kind(file, settings)
    if kind == "folder":
        ModelFolder(open_zip(file, "model", settings))
    elif kind != "onnx" or options.architecture:
        split_architecture(options.architecture)
    return kind


def _check_model(files: Files, options: Options, settings: Settings) -> None:
    kind = check_checkpoint(files["model"], options.model, settings)
    if kind == "onnx" and "tcav" in options.methods and options.model.layer:
        raise UaceError("invalid_options", f"{_LAYER_NEEDS_PYTORCH} With ONNX, leave it out.", "options")


def _check_images(
    files: Files, images: list[str] | None, concepts: ConceptList, options: Options, settings: Settings
) -> None:
    """Check the parts that name images against each other, and against the `images` of an activations file."""
    if "examples" in files and not decompressor(files["examples"]):
        with open_archive(files["examples"], settings, "examples") as archive:
            examples_by_concept(archive, concepts.names)
    packed: list[str] = []
    if "dataset" in files and not decompressor(files["dataset"]):
        with open_archive(files["dataset"], settings) as archive:
            packed = [image.name for image in archive.images]
        check_image_count(len(packed), "dataset")
        if images is not None:
            match_names(images, packed, "dataset")
    if "annotations" in files and files["annotations"].seek(0, os.SEEK_END) <= _TABLE_BYTES_CHECKED:
        annotations = read_annotations(
            files["annotations"], concepts.names, settings, complete=must_be_complete(options)
        )
        # Only the worker can tell whether a few images without a row are unreadable or duplicates.
        if images or (packed and not any(candidates(packed, annotations.images))):
            annotations.for_images(images or packed)
    if "labels" in files and files["labels"].seek(0, os.SEEK_END) <= _TABLE_BYTES_CHECKED:
        labelled = list(read_labels(files["labels"], settings))
        if images or (packed and not any(candidates(packed, labelled))):
            match_names(images or packed, labelled, "labels")
    if "activations" not in files:
        check_edits(files, options, packed or None, settings)


def check_image_count(count: int, part: str) -> None:
    if count < MIN_IMAGES:
        detail = f"The probe set has {count} usable images. Send {MIN_IMAGES} at least, and better hundreds."
        raise UaceError("too_few_images", detail, part)


def require(present: bool, part: Part, remedy: str) -> None:
    if not present:
        raise UaceError("missing_part", f"The `{part}` part is missing. {remedy}", part)
