"""The files that each kind of job takes. The routes, the client, `uace.explain` and the flags are made from these."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, get_type_hints

File = str | os.PathLike[str]
# A path or, where `uace.client.uploads` can turn it into a file, something in memory.
Given = File | Any


@dataclass(frozen=True)
class About:
    description: str
    may_be_folder: bool = False
    """Whether the client takes a folder, which it sends as a zip."""


_MODEL = About("The classifier: a checkpoint, an ONNX file or a zipped model folder.", may_be_folder=True)


class ExplanationParts(TypedDict, total=False):
    model: Annotated[Given, _MODEL]
    dataset: Annotated[Given, About("The images, as a zip, a tar or Parquet.", may_be_folder=True)]
    concepts: Annotated[Given, About("The concepts to rank: text with one on each line, CSV, or a JSON array.")]
    annotations: Annotated[Given, About("Which concepts each image shows: CSV, xlsx, or COCO or Label Studio JSON.")]
    activations: Annotated[Given, About("Instead of `model`: an .npz with `features` and `logits`.")]
    examples: Annotated[Given, About("Concepts defined by images: a zip or tar with a folder for each.", True)]
    labels: Annotated[Given, About("A table of each image's class and metadata. Not needed with class folders.")]
    expected: Annotated[Given, About("A CSV of your own outputs for a few images, to check or find the preprocessing.")]
    materials: Annotated[Given, About("A zip or tar with the files and folders that edits name.", True)]
    masks: Annotated[Given, About("For edits: a zip or tar of PNG masks, or of VOC or YOLO files; or COCO JSON.", True)]


class AttributionParts(TypedDict, total=False):
    model: Annotated[Given, _MODEL]
    dataset: Annotated[Given, About("A zip or tar of the images to explain.", may_be_folder=True)]
    background: Annotated[Given, About("A zip or tar of images to fill regions or to train on.", may_be_folder=True)]


if TYPE_CHECKING:
    Part = str
else:
    Part = Literal[*ExplanationParts.__annotations__, *AttributionParts.__annotations__]


def describe(parts: type) -> dict[Part, About]:
    """List the parts that one of the classes above declares."""
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(parts, include_extras=True).items()}
