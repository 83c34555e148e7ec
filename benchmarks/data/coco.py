"""ResNet-18 on the COCO photographs, for the studies that share them."""

from functools import cache

from benchmarks.data import networks
from benchmarks.shared import Setup
from uace.inputs.annotations import read_annotations
from uace.methods.base import Probe
from uace_service.settings import ServiceSettings


@cache
def coco_probe(setup: Setup) -> Probe:
    """With the labels' bare names as concepts, and their annotations."""
    files, concepts = setup.files("coco/images.zip"), (setup.data / "coco/concepts.txt").read_text().splitlines()
    with (setup.data / "coco/annotations.csv").open("rb") as file:
        annotations = read_annotations(file, concepts, ServiceSettings()).for_images(list(files))
    features, logits, head = networks.resnet_outputs(files)
    similarities = networks.similarities(setup.encoder, files, concepts)
    return Probe(features, logits, similarities, annotations=annotations, head_weight=head, concepts=concepts)
