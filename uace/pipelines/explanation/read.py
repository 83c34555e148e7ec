"""The first stage: open the job's files. No image is decoded and no network is loaded yet."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import BinaryIO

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

        def opened() -> Dataset:
            return stack.enter_context(open_dataset(files["dataset"], settings, bit_depth=options.bit_depth))

        if "annotations" in files:
            annotations = read_annotations(files["annotations"], concepts.names, settings, options)
        elif needs_annotations(options):
            dataset = opened()
            require(dataset.table is not None, "annotations", NO_ANNOTATIONS)
            assert dataset.table
            annotations = annotations_in(dataset.table(), concepts.names, settings, options)
        if annotations and not annotations.concepts:  # They hold only an audit's metadata.
            annotations = None
        if annotations and annotations.are_the_list:
            concepts = concept_list(annotations.concepts, settings, list(concepts.warnings))

        if "activations" in files:
            head = files.get("model")
            activations = ActivationsFile(files["activations"], concepts, settings, has_head=head is not None)
            unused += [f"activations: {key}" for key in activations.unused]
        elif "model" in files:
            model = Checkpoint(files["model"], work.inputs["model"])
        if (
            activations is None
            or options.discover
            or (options.cluster_by and "dataset" in files)
            or (options.concept_source == "clip" and "similarities" not in activations.shapes)
        ):
            dataset = dataset or opened()
        elif "dataset" in files and not dataset:
            unused.append("dataset")
        metadata = read_metadata(files, dataset, options, settings) if options.discover else Metadata()
        check_names(files, concepts.names, options, metadata.concepts)
        if "examples" in files:
            archive = stack.enter_context(open_archive(files["examples"], settings, "examples", options.bit_depth))
            examples = examples_by_concept(archive, concepts.names)
        edits = stack.enter_context(open_edits(files, options, settings))
        labels, unused = files.get("labels"), unused + edits.unused
        column = read_cluster_column(options.cluster_by, labels, dataset, settings) if options.cluster_by else None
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
