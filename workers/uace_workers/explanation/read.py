"""The first stage: open the job's files. No image is decoded and no network is loaded yet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from uace_service.formats.activations import ActivationsFile
from uace_service.formats.annotations import Annotations, must_be_complete, read_annotations
from uace_service.formats.archive import Archive, Member, open_archive
from uace_service.formats.concepts import NO_CONCEPTS, ConceptList, read_concepts
from uace_service.formats.examples import examples_by_concept
from uace_service.formats.labels import read_labels
from uace_workers.caller import Files
from uace_workers.classifiers.predictions import Checkpoint, ModelSource
from uace_workers.edits.edit_pass import EditInputs, open_edits
from uace_workers.work import Work


@dataclass(frozen=True)
class Inputs:
    """The job's parts. It has either a `model` and a `dataset`, or `activations`."""

    concepts: ConceptList
    annotations: Annotations | None
    labels: dict[str, str] | None
    """Each image's label, as the `labels` part has it."""
    activations: ActivationsFile | None
    model: ModelSource | None
    dataset: Archive | None
    """The archive of probe images, or None if none was sent or no network has to see it."""
    examples: dict[int, list[Member]]
    """The example images, by the position of the concept that they define."""
    edits: EditInputs
    unused: list[str]
    """The names of the parts and arrays that were sent but are not used."""


@contextmanager
def read(files: Files, work: Work, model: ModelSource | None = None) -> Iterator[Inputs]:
    """Open the parts. The archives' images can be read until the block ends."""
    options, settings = work.options, work.settings
    concepts = read_concepts(files["concepts"], settings) if "concepts" in files else NO_CONCEPTS
    labels = read_labels(files["labels"], settings) if "labels" in files else None
    annotations = activations = dataset = None
    examples, unused = {}, []
    if "annotations" in files:
        complete = must_be_complete(options)
        annotations = read_annotations(files["annotations"], concepts.names, settings, complete=complete)
    if "activations" in files:
        activations = ActivationsFile(files["activations"], concepts, settings)
        unused += [f"activations: {key}" for key in activations.unused]
    if "model" in files:
        model = Checkpoint(files["model"], work.inputs["model"])

    with ExitStack() as stack:
        if (
            activations is None
            or options.discover
            or (options.concept_source == "clip" and "similarities" not in activations.shapes)
        ):
            dataset = stack.enter_context(open_archive(files["dataset"], settings))
        elif "dataset" in files:
            unused.append("dataset")
        if "examples" in files:
            archive = stack.enter_context(open_archive(files["examples"], settings, "examples"))
            examples = examples_by_concept(archive, concepts.names)
        edits = stack.enter_context(open_edits(files, options, settings))
        yield Inputs(concepts, annotations, labels, activations, model, dataset, examples, edits, unused + edits.unused)
