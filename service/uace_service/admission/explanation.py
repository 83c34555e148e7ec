"""The checks that can refuse an explanation at submission, without torch and without reading large arrays."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import BinaryIO

from uace.contract.options import ModelOptions, Options
from uace.contract.parts import Part
from uace.errors import UaceError, quote_some, suggest
from uace.names import find_concepts, find_subject, place_of
from uace_service.admission.edits import check_edits
from uace_service.admission.models import check_checkpoint
from uace_service.classes import choose_classes
from uace_service.discovery.battery import standard_edits
from uace_service.discovery.vocabulary import tag_names
from uace_service.encoders import check_encoder
from uace_service.formats.activations import ActivationsFile
from uace_service.formats.annotations import must_be_complete, needs_annotations, read_annotations
from uace_service.formats.archive import decompressor, open_archive
from uace_service.formats.checkpoint import checkpoint_kind
from uace_service.formats.concepts import NO_CONCEPTS, ConceptList, concept_list, read_concepts
from uace_service.formats.dataset import peek_dataset
from uace_service.formats.examples import examples_by_concept
from uace_service.formats.expected import read_expected
from uace_service.formats.image_names import candidates, match_names
from uace_service.formats.labels import read_labels
from uace_service.formats.tables import is_quick_to_read
from uace_service.settings import Settings

Files = Mapping[Part, BinaryIO]
MIN_IMAGES = 5
_WITHOUT_INTERVALS = ("in_top", "not_in_top", "faithful", "not_detected")
_LAYER_NEEDS_PYTORCH = "`tcav` at `model.layer` needs a PyTorch model, for its gradients."
NO_ANNOTATIONS = "As the concept source, and for `simple`, send `annotations`, or a dataset with metadata.csv."


def admit(files: Files, options: Options, settings: Settings, *, model_in_memory: bool = False) -> Options:
    """Check the parts against each other, and return the options with the defaults that depend on them settled."""
    is_annotated = "annotations" in files or needs_annotations(options)
    has_concepts = "concepts" in files or is_annotated
    is_unguided = not has_concepts and not options.edits and "dataset" in files
    options = options.model_copy(update={"discover": is_unguided if options.discover is None else options.discover})
    if not (options.edits or options.discover or is_annotated) or "examples" in files:
        require("concepts" in files, "concepts", "Send a concept list as `concepts`, one concept a line.")
    if "activations" in files and (
        model_in_memory or ("model" in files and not _may_be_a_head(files, options, settings))
    ):
        detail = "Send `model` or `activations`. Both go together only if `model` is a head's state dict alone."
        raise UaceError("conflicting_parts", detail, "activations")
    encoder = options.encoder if "encoder" in options.model_fields_set else settings.default_encoder
    check_encoder(encoder, settings)
    options = options.model_copy(update={"encoder": encoder})
    if options.discover:
        require("dataset" in files, "dataset", "Discovery looks at the images. Send a zip or tar of them as `dataset`.")
    elif options.facets:
        raise UaceError("invalid_options", 'Only discovery uses `facets`. Add `"discover": true`.', "options")
    if options.sequential:
        _check_sequential(options)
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
            options = options.model_copy(update={"model": _check_model(files, options, settings)})
        if names := options.model.class_names:
            choose_classes(options, None, len(names), len(concepts.names), settings)
    has_similarities = activations is not None and "similarities" in activations.shapes

    has_clip = has_similarities or "dataset" in files
    source: str | None = options.concept_source or (
        "annotations" if is_annotated and not (has_clip and concepts.names) else "clip"
    )
    if not has_concepts:
        source = None
    elif source == "clip":
        require(has_clip, "dataset", "Send `dataset` or `annotations`, or add `similarities` to the .npz.")
    if needs_annotations(options):
        require(bool(files.keys() & {"annotations", "dataset"}), "annotations", NO_ANNOTATIONS)
    if "examples" in files and (source != "clip" or has_similarities):
        detail = "`examples` need the encoder, which annotations or `similarities` replace. Leave one out."
        raise UaceError("conflicting_parts", detail, "examples")

    options = options.model_copy(update={"concept_source": source})
    if concepts.names or not has_concepts:
        check_names(files, concepts.names, options)
    _check_images(files, activations.images if activations else None, concepts, options, settings)
    return options


def _check_sequential(options: Options) -> None:
    unbounded = [rule.expect for rule in options.gates if rule.expect in _WITHOUT_INTERVALS]
    for is_wrong, why in (
        (not options.gates, "stops when the job's rules are decided, and it has none. Add `gates`"),
        (unbounded, f"needs rules with an interval, which {quote_some(unbounded)} lacks. Judge that on all images"),
        (
            any(rule.present for rule in options.gates),
            "takes images at random, and may miss those that a rule names. Send `annotations`, or use an edit",
        ),
        (options.repair, "would leave `repair` with only some of the images. Run them as two jobs"),
    ):
        if is_wrong:
            raise UaceError("invalid_options", f"`sequential` {why}.", "options")


def check_names(files: Files, concepts: list[str], options: Options) -> None:
    """Check what the options name against the concepts. Where those are the annotations' columns, the reader does."""
    for test in (options.method_options.skit, options.method_options.c_skit):
        find_concepts(test.concepts or [], concepts, "options")
    edits = [*(edit.name for edit in options.edits), *standard_edits(options, has_masks="masks" in files)]
    tags = tag_names(options) if options.discover else []
    for rule in options.gates:
        if find_subject(rule, edits, concepts, tags, "options") is None:
            find_concepts([*rule.subject, *(rule.controls or [])], concepts, "options")
        if rule.expect == "faithful":
            require(bool(concepts), "concepts", "A rule expects `faithful`, which is about concepts.")
        if rule.method and rule.method not in options.methods:
            raise UaceError("unknown_method", f"A rule asks for `{rule.method}`. Add it to `methods`.", "options")

    if options.repair and place_of(options.repair.concept, [*edits, *tags]) is None:
        if place_of(wanted := options.repair.concept, concepts) is None:
            hint = suggest(wanted, [*edits, *concepts, *tags])
            raise UaceError("unknown_concept", f"No concept or edit to repair is named {wanted!r}.{hint}", "options")
        is_annotated = "annotations" in files or needs_annotations(options)
        require(is_annotated, "annotations", f"A repair needs annotations of {wanted!r}, or such an edit.")


def _may_be_a_head(files: Files, options: Options, settings: Settings) -> bool:
    with suppress(UaceError):
        return not options.model.architecture and checkpoint_kind(files["model"], settings) in ("safetensors", "torch")
    return False


def _check_activations(files: Files, concepts: ConceptList, options: Options, settings: Settings) -> ActivationsFile:
    activations = ActivationsFile(files["activations"], concepts, settings, has_head="model" in files)
    check_image_count(activations.shapes["features"][0], "activations")
    if "model" not in files:
        choose_classes(options, activations.class_names, activations.shapes["logits"][1], len(concepts.names), settings)
    if activations.images is None and files.keys() & {"dataset", "annotations", "labels", "expected"}:
        detail = "Add `images`, each row's file name, to the activations file, so that rows can be matched."
        raise UaceError("invalid_activations", detail, "activations")
    if "tcav" in options.methods:
        require(not options.model.layer, "model", _LAYER_NEEDS_PYTORCH)
        if "head_weight" not in activations.shapes and "model" not in files:
            detail = "`tcav` needs gradients. Add `head_weight`, the last layer's weight, to the activations file."
            raise UaceError("invalid_activations", detail, "activations")
    return activations


def _check_model(files: Files, options: Options, settings: Settings) -> ModelOptions:
    model, is_onnx = check_checkpoint(files["model"], options.model, settings)
    if is_onnx and "tcav" in options.methods and options.model.layer:
        raise UaceError("invalid_options", f"{_LAYER_NEEDS_PYTORCH} With ONNX, leave it out.", "options")
    return model


def _check_images(
    files: Files, images: list[str] | None, concepts: ConceptList, options: Options, settings: Settings
) -> None:
    """Check the parts that name images against each other, and against the `images` of an activations file."""
    if "examples" in files and not decompressor(files["examples"]):
        with open_archive(files["examples"], settings, "examples") as archive:
            examples_by_concept(archive, concepts.names)
    with peek_dataset(files["dataset"], settings) if "dataset" in files else nullcontext() as dataset:
        packed = [image.name for image in dataset.images] if dataset else []
        if dataset:
            check_image_count(len(packed), "dataset")
            if images is not None:
                match_names(images, packed, "dataset")
            if needs_annotations(options) and not dataset.table:
                require("annotations" in files, "annotations", NO_ANNOTATIONS)
        _check_tables(files, images, packed, concepts, options, settings)
        if "activations" not in files:
            check_edits(files, options, packed or None, settings)


def _check_tables(
    files: Files,
    images: list[str] | None,
    packed: list[str],
    concepts: ConceptList,
    options: Options,
    settings: Settings,
) -> None:
    def is_checked(part: Part) -> bool:
        return part in files and is_quick_to_read(files[part], part)

    if is_checked("annotations"):
        complete = must_be_complete(options)
        annotations = read_annotations(files["annotations"], concepts.names, settings, complete=complete)
        if not concepts.names:
            check_names(files, concept_list(annotations.concepts, settings, []).names, options)
        # Only the worker can tell whether a few images without a row are unreadable or duplicates.
        if images or (packed and not any(candidates(packed, annotations.images))):
            annotations.for_images(images or packed)
    if is_checked("labels") and options.model.task != "multi_label":
        labelled = list(read_labels(files["labels"], settings))
        if images or (packed and not any(candidates(packed, labelled))):
            match_names(images or packed, labelled, "labels")
    if is_checked("expected"):
        listed = read_expected(files["expected"], settings).images
        if images or packed:
            match_names(listed, images or packed, "activations" if images else "dataset")


def check_image_count(count: int, part: str) -> None:
    if count < MIN_IMAGES:
        detail = f"The probe set has {count} usable images. Send {MIN_IMAGES} at least, and better hundreds."
        raise UaceError("too_few_images", detail, part)


def require(present: bool, part: Part, remedy: str) -> None:
    if not present:
        raise UaceError("missing_part", f"The `{part}` part is missing. {remedy}", part)
