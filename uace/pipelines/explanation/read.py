"""The first stage: open the job's files. No network is loaded yet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from uace.contract.options import Options
from uace.contract.report import Stopping
from uace.edits.edit_pass import EditInputs, open_edits
from uace.inputs.activations import ActivationsFile
from uace.inputs.admission.explanation import NO_ANNOTATIONS, check_names, require
from uace.inputs.annotations import Annotations, annotations_in, needs_annotations, read_annotations
from uace.inputs.archive import Member, open_archive
from uace.inputs.cluster_column import read_cluster_column
from uace.inputs.concepts import NO_CONCEPTS, ConceptList, concept_list, read_concepts
from uace.inputs.dataset import Dataset, open_dataset
from uace.inputs.examples import examples_by_concept
from uace.inputs.expected import Expected, read_expected
from uace.inputs.files import Files
from uace.inputs.metadata import Metadata, read_metadata
from uace.networks.classifiers.predictions import Checkpoint, ModelSource
from uace.pipelines.explanation.stray_masks import refuse_stray_masks
from uace.running.work import Work


@dataclass(frozen=True)
class SequentialSubset:
    """The images used at one step of a `sequential` job. Names are the activations file's, or else the dataset's."""

    names: frozenset[str]
    stopping: Stopping


@dataclass(frozen=True)
class Inputs:
    """The job's opened input files. It has either a `model` and a `dataset`, or `activations`."""

    concepts: ConceptList
    annotations: Annotations | None
    labels: BinaryIO | None
    """The `labels` part, which can be understood only once the model's classes are known."""
    expected: Expected | None
    activations: ActivationsFile | None
    model: ModelSource | None
    head: BinaryIO | None
    """The last layers alone, if they were sent beside `activations`."""
    dataset: Dataset | None
    """The archive of probe images, or None if none was sent or no network has to see it."""
    examples: dict[int, list[Member]]
    """The example images, by the position of the concept that they define."""
    edits: EditInputs
    unused: list[str]
    """The names of the parts and arrays that were sent but are not used."""
    cluster_column: tuple[str, dict[str, str]] | None
    """For `cluster_by`: the part that has the column, and each image's value."""
    metadata: Metadata
    """The categorical columns of the job's tables. Only an audit reads them."""
    sample: SequentialSubset | None = None

    def takes(self, image: str) -> bool:
        return self.sample is None or image in self.sample.names


@contextmanager
def read(files: Files, work: Work, model: ModelSource | None = None) -> Iterator[Inputs]:
    """Open the job's input files. The archives' images can be read until the `with` block ends."""
    options, settings = work.options, work.settings
    concepts = read_concepts(files["concepts"], settings) if "concepts" in files else NO_CONCEPTS
    expected = read_expected(files["expected"], settings) if "expected" in files else None
    annotations = activations = dataset = head = None
    examples, unused = {}, []

    with ExitStack() as stack:
        if "activations" in files:
            head = files.get("model")
            activations = ActivationsFile(files["activations"], None, settings, has_head=head is not None)
        elif "model" in files:
            model = Checkpoint(files["model"], work.inputs["model"])
        if "dataset" in files and _needs_dataset(files, activations, options):
            dataset = stack.enter_context(open_dataset(files["dataset"], settings, bit_depth=options.bit_depth))
        elif "dataset" in files:
            unused.append("dataset")
        if dataset and not activations:
            refuse_stray_masks(dataset.images, settings)
        packed = [image.name for image in dataset.images] if dataset else []
        images = (activations and activations.images) or packed

        if "annotations" in files:
            annotations = read_annotations(files["annotations"], concepts.names, settings, options, images)
        elif needs_annotations(options):
            assert dataset
            require(dataset.table is not None, "annotations", NO_ANNOTATIONS)
            assert dataset.table
            annotations = annotations_in(dataset.table(), concepts.names, settings, options)
        if annotations and not annotations.concepts:  # They hold only an audit's metadata.
            annotations = None
        if annotations and annotations.are_the_list:
            concepts = concept_list(annotations.concepts, settings, list(concepts.warnings))
        if activations:  # Its similarities are read by the concept list, which is known only now.
            activations = ActivationsFile(files["activations"], concepts, settings, has_head=head is not None)
            unused += [f"activations: {key}" for key in activations.unused]

        metadata = read_metadata(files, dataset, images, options, settings) if options.discover else Metadata()
        check_names(files, concepts.names, options, metadata.concepts)
        if "examples" in files:
            archive = stack.enter_context(open_archive(files["examples"], settings, "examples", options.bit_depth))
            examples = examples_by_concept(archive, concepts.names)
        edits = stack.enter_context(open_edits(files, options, settings))
        labels, unused = files.get("labels"), unused + edits.unused
        column = None
        if options.cluster_by:
            column = read_cluster_column(options.cluster_by, labels, dataset, images, settings)
        yield Inputs(
            concepts,
            annotations,
            labels,
            expected,
            activations,
            model,
            head,
            dataset,
            examples,
            edits,
            unused,
            column,
            metadata,
        )


def _needs_dataset(files: Files, activations: ActivationsFile | None, options: Options) -> bool:
    """Return whether a network has to see the images, or the dataset's metadata has to be read."""
    if activations is None or options.discover or options.cluster_by:
        return True
    if options.concept_source == "clip" and "similarities" not in activations.shapes:
        return True
    gives_labels = options.label_column is not None and "labels" not in files
    return gives_labels or (needs_annotations(options) and "annotations" not in files)
