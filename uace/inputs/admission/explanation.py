"""The checks that can refuse an explanation at submission, without torch and without reading large arrays."""

from contextlib import nullcontext, suppress

from uace.audit.battery import standard_edits
from uace.audit.vocabulary import tag_names
from uace.contract.discovery import LEAKS
from uace.contract.options import Options
from uace.contract.parts import Part
from uace.errors import UaceError, quote_some, suggest
from uace.inputs.activations import ActivationsFile
from uace.inputs.admission.edits import check_edits
from uace.inputs.admission.encoders import check_encoder
from uace.inputs.admission.models import check_checkpoint, check_preprocessing
from uace.inputs.annotations import needs_annotations, read_annotations
from uace.inputs.archive import decompressor, open_archive
from uace.inputs.categories import SEPARATOR
from uace.inputs.checkpoint import checkpoint_kind
from uace.inputs.cluster_column import read_cluster_column
from uace.inputs.concepts import NO_CONCEPTS, ConceptList, concept_list, read_concepts
from uace.inputs.dataset import peek_dataset
from uace.inputs.examples import examples_by_concept
from uace.inputs.expected import read_expected
from uace.inputs.files import Files
from uace.inputs.image_names import candidates, match_names
from uace.inputs.labels import labels_in, stated_column
from uace.inputs.metadata import read_metadata
from uace.inputs.tables import is_quick_to_read, open_table
from uace.limits import Limits
from uace.names import find_concepts, find_subject, place_of
from uace.results.classes import choose_classes
from uace.settings import Settings

MIN_IMAGES = 5
_TABLES: tuple[Part, ...] = ("annotations", "labels")
_WITHOUT_INTERVALS = ("in_top", "faithful")
_LAYER_NEEDS_PYTORCH = "`tcav` at `model.layer` needs a PyTorch model, for its gradients."
NO_LABEL_TABLE = "`label_column` names a column of it, or of the dataset's metadata."
NO_ANNOTATIONS = "As the concept source, and for `simple`, send `annotations`, or a dataset with metadata.csv."


def admit(files: Files, options: Options, settings: Settings, *, model_in_memory: bool = False) -> Options:
    """Check the parts against each other. Return the options with the defaults that depend on the parts filled in."""
    options = _with_defaults(files, options, settings.default_encoder)
    _check_parts(files, options, settings, model_in_memory=model_in_memory)
    check_encoder(options.encoder, settings)
    _check_discovery(files, options)
    if options.sequential:
        _check_sequential(options)
    concepts = read_concepts(files["concepts"], settings) if "concepts" in files else NO_CONCEPTS

    activations = None
    if "activations" in files:
        check_edits(files, options, None, settings)
        activations = _check_activations(files, concepts, options, settings)
    else:
        options = _check_model(files, concepts, options, settings, model_in_memory=model_in_memory)

    source = _concept_source(files, concepts, activations, options)
    options = options.model_copy(update={"concept_source": source})
    if concepts.names or not _has_concepts(files, options):
        check_names(files, concepts.names, options)
    _check_images(files, activations.images if activations else None, concepts, options, settings)
    if "model" in files and "activations" not in files and "expected" not in files:
        check_preprocessing(files["model"], options.model, settings)
    return options


def _is_annotated(files: Files, options: Options) -> bool:
    return "annotations" in files or needs_annotations(options)


def _has_concepts(files: Files, options: Options) -> bool:
    return "concepts" in files or _is_annotated(files, options)


def _with_defaults(files: Files, options: Options, default_encoder: str) -> Options:
    """Fill in `encoder` and `discover`. Discovery is on by default in a job with images but no concepts or edits."""
    discover = options.discover
    if discover is None:
        discover = "dataset" in files and not options.edits and not _has_concepts(files, options)
    encoder = options.encoder if "encoder" in options.model_fields_set else default_encoder
    return options.model_copy(update={"discover": discover, "encoder": encoder})


def _check_parts(files: Files, options: Options, limits: Limits, *, model_in_memory: bool) -> None:
    """Refuse a job that needs a concept list and has none, or that has both a whole model and `activations`."""
    if "examples" in files or not (options.edits or options.discover or _is_annotated(files, options)):
        require("concepts" in files, "concepts", "Send a concept list as `concepts`, one concept per line.")
    if "activations" not in files:
        return
    if model_in_memory or ("model" in files and not _may_be_a_head(files, options, limits)):
        detail = "Send `model` or `activations`. You can send both only if `model` is a head's state dict alone."
        raise UaceError("conflicting_parts", detail, "activations")


def _check_discovery(files: Files, options: Options) -> None:
    if options.discover:
        require("dataset" in files, "dataset", "An audit needs the images. Send a zip or tar of them as `dataset`.")
    elif options.facets:
        raise UaceError("invalid_options", 'Only an audit uses `facets`. Add `"discover": true`.', "options")


def _concept_source(
    files: Files, concepts: ConceptList, activations: ActivationsFile | None, options: Options
) -> str | None:
    """Choose where the concept values come from, and check that the job has the parts that this source needs."""
    has_similarities = activations is not None and "similarities" in activations.shapes
    can_use_clip = has_similarities or "dataset" in files
    source: str | None
    if not _has_concepts(files, options):
        source = None
    elif options.concept_source:
        source = options.concept_source
    elif _is_annotated(files, options) and not (can_use_clip and concepts.names):
        source = "annotations"
    else:
        source = "clip"

    if source == "clip":
        require(can_use_clip, "dataset", "Send `dataset` or `annotations`, or add `similarities` to the .npz.")
    if needs_annotations(options):
        require("annotations" in files or "dataset" in files, "annotations", NO_ANNOTATIONS)
    if "examples" in files and (source != "clip" or has_similarities):
        detail = "`examples` need the encoder, which annotations or `similarities` replace. Leave one out."
        raise UaceError("conflicting_parts", detail, "examples")
    return source


def _check_sequential(options: Options) -> None:
    unbounded = [rule.expect for rule in options.gates if rule.expect in _WITHOUT_INTERVALS]
    for is_wrong, why in (
        (not options.gates, "stops when the job's rules are decided, and it has none. Add `gates`"),
        (
            unbounded,
            f"needs rules that have a confidence interval, and {quote_some(unbounded)} has none. Check that rule in a "
            "job on all images",
        ),
        (
            any(rule.present for rule in options.gates),
            "takes images at random, and may miss those that a rule names. Send `annotations`, or use an edit",
        ),
        (options.repair, "would leave `repair` with only some of the images. Run them as two jobs"),
    ):
        if is_wrong:
            raise UaceError("invalid_options", f"`sequential` {why}.", "options")


def _values_named(options: Options) -> list[str]:
    """Return the names in rules and in `repair` that look like a column's value, such as `site=A`."""
    names = [name for rule in options.gates for name in (*rule.subject, *(rule.controls or []))]
    names += options.repair.concepts if options.repair else []
    return [name for name in names if SEPARATOR in name]


def check_names(files: Files, concepts: list[str], options: Options, metadata: list[str] | None = None) -> None:
    """Check that the concepts, edits and methods that the options refer to exist.

    If the concept list comes from the annotations' columns, this is called when the annotations have been read.
    `metadata` has the concepts of an audit's metadata. Until the tables are read it is None, and any `site=A` will do.
    """
    if metadata is None:
        metadata = _values_named(options)
        if options.concept_source == "annotations":  # A listed column of words stands for its values.
            concepts = [*concepts, *(name for name in metadata if _is_of_a_column(name, concepts))]
    for test in (options.method_options.skit, options.method_options.c_skit):
        find_concepts(test.concepts or [], concepts, "options")
    edits = [*(edit.name for edit in options.edits), *standard_edits(options, has_masks="masks" in files)]
    tags = [*tag_names(options), *metadata] if options.discover else []
    for rule in options.gates:
        if find_subject(rule, edits, concepts, tags, "options") is None:
            find_concepts([*rule.subject, *(rule.controls or [])], concepts, "options")
        if rule.expect == "faithful":
            require(bool(concepts), "concepts", "A rule expects `faithful`, which is about concepts.")
        if rule.method and rule.method not in options.methods:
            raise UaceError("unknown_method", f"A rule asks for `{rule.method}`. Add it to `methods`.", "options")

    for wanted in options.repair.concepts if options.repair else []:
        if place_of(wanted, [*edits, *tags]) is not None:
            continue
        if place_of(wanted, concepts) is None:
            if place_of(wanted, LEAKS) is not None:
                detail = (
                    f"{wanted!r} is a leak, which is a problem of the dataset that a repair cannot fix. Collect every "
                    "class from the same sources, or repair against a swap or an edit that the audit found."
                )
                raise UaceError("cannot_repair", detail, "options")
            hint = suggest(wanted, [*edits, *concepts, *tags])
            raise UaceError("unknown_concept", f"No concept or edit to repair is named {wanted!r}.{hint}", "options")
        require(
            _is_annotated(files, options), "annotations", f"A repair needs annotations of {wanted!r}, or such an edit."
        )


def _is_of_a_column(name: str, columns: list[str]) -> bool:
    return place_of(name.partition(SEPARATOR)[0], columns) is not None


def _may_be_a_head(files: Files, options: Options, limits: Limits) -> bool:
    with suppress(UaceError):
        return not options.model.architecture and checkpoint_kind(files["model"], limits) in ("safetensors", "torch")
    return False


def _check_activations(files: Files, concepts: ConceptList, options: Options, limits: Limits) -> ActivationsFile:
    activations = ActivationsFile(files["activations"], concepts, limits, has_head="model" in files)
    check_image_count(activations.shapes["features"][0], "activations")
    if "model" not in files:
        choose_classes(options, activations.class_names, activations.shapes["logits"][1], len(concepts.names), limits)
    if activations.images is None and files.keys() & {"dataset", "annotations", "labels", "expected"}:
        detail = "Add `images`, each row's file name, to the activations file, so that rows can be matched."
        raise UaceError("invalid_activations", detail, "activations")
    if "tcav" in options.methods:
        require(not options.model.layer, "model", _LAYER_NEEDS_PYTORCH)
        if "head_weight" not in activations.shapes and "model" not in files:
            detail = "`tcav` needs gradients. Add `head_weight`, the last layer's weight, to the activations file."
            raise UaceError("invalid_activations", detail, "activations")
    return activations


def _check_model(
    files: Files, concepts: ConceptList, options: Options, limits: Limits, *, model_in_memory: bool
) -> Options:
    """Check a job that runs its model, and return the options with the task that the model's config states."""
    require(
        model_in_memory or "model" in files, "model", "Send a checkpoint as `model`, or its outputs as `activations`."
    )
    require("dataset" in files, "dataset", "Send a zip or tar of images as `dataset`.")
    if not model_in_memory:
        model, is_onnx = check_checkpoint(files["model"], options.model, limits)
        if is_onnx and "tcav" in options.methods and model.layer:
            raise UaceError("invalid_options", f"{_LAYER_NEEDS_PYTORCH} With ONNX, leave it out.", "options")
        options = options.model_copy(update={"model": model})
    if names := options.model.class_names:
        choose_classes(options, None, len(names), len(concepts.names), limits)
    return options


def _check_images(
    files: Files, images: list[str] | None, concepts: ConceptList, options: Options, limits: Limits
) -> None:
    """Check the parts that name images against each other, and against the `images` of an activations file."""
    if "examples" in files and not decompressor(files["examples"]):
        with open_archive(files["examples"], limits, "examples") as archive:
            examples_by_concept(archive, concepts.names)
    with peek_dataset(files["dataset"], limits) if "dataset" in files else nullcontext() as dataset:
        packed = [image.name for image in dataset.images] if dataset else []
        if dataset:
            check_image_count(len(packed), "dataset")
            if images is not None:
                match_names(images, packed, "dataset")
            if needs_annotations(options) and not dataset.table:
                require("annotations" in files, "annotations", NO_ANNOTATIONS)
        may_have_metadata = dataset.table is not None if dataset else "dataset" in files
        if options.label_column and not may_have_metadata:
            require("labels" in files, "labels", NO_LABEL_TABLE)
        known = images or packed
        # A table's column of images is found by the images' names, so without them only the worker can read it.
        unread = [part for part in _TABLES if part in files and not (known and is_quick_to_read(files[part], part))]
        names = _check_tables(files, unread, images, packed, concepts, options, limits)
        if options.discover and _values_named(options) and not unread and not may_have_metadata:
            check_names(files, names, options, read_metadata(files, None, known, options, limits).concepts)
        if options.cluster_by and not may_have_metadata and "labels" not in unread:
            read_cluster_column(options.cluster_by, files.get("labels"), None, known, limits)
        if "activations" not in files:
            check_edits(files, options, packed or None, limits)


def _check_tables(
    files: Files,
    unread: list[Part],
    images: list[str] | None,
    packed: list[str],
    concepts: ConceptList,
    options: Options,
    limits: Limits,
) -> list[str]:
    """Check the tables that are not `unread`, and return the concept list, which the annotations may give."""
    known = images or packed
    names = concepts.names
    if "annotations" in files and "annotations" not in unread:
        annotations = read_annotations(files["annotations"], names, limits, options, known)
        if annotations.are_the_list:
            names = concept_list(annotations.concepts, limits, []).names if annotations.concepts else []
            check_names(files, names, options)
        # A few images without a row may be unreadable or duplicates. Only the worker can tell, so allow them here.
        if images or not any(candidates(packed, annotations.images)):
            annotations.for_images(known)
    if "labels" in files and "labels" not in unread:
        with open_table(files["labels"], "labels", limits, known) as table:
            # Labels under any other heading are found by the model's class names, which only the worker knows.
            column = stated_column(table, options.label_column)
            if column is not None and options.model.task != "multi_label":
                labelled = list(labels_in(table, column, limits))
                if images or not any(candidates(packed, labelled)):
                    match_names(known, labelled, "labels")
    if "expected" in files and is_quick_to_read(files["expected"], "expected"):
        listed = read_expected(files["expected"], limits).images
        if known:
            match_names(listed, known, "activations" if images else "dataset")
    return names


def check_image_count(count: int, part: str) -> None:
    if count < MIN_IMAGES:
        detail = f"The dataset has only {count} usable images. Send at least {MIN_IMAGES}, and preferably hundreds."
        raise UaceError("too_few_images", detail, part)


def require(present: bool, part: Part, remedy: str) -> None:
    if not present:
        raise UaceError("missing_part", f"The `{part}` part is missing. {remedy}", part)
