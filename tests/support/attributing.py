"""A small attribution, run without a service."""

import io

import torch

from tests.support.samples import TINY_MODEL
from uace import AttributionOptions
from uace.inputs.admission.attribution import admit_attribution
from uace.networks.classifiers.classifier import TorchNetwork
from uace.pipelines.attribution import pipeline
from uace.pipelines.attribution.masking import MaskedImage, MaskingSetup
from uace.pipelines.caller import Caller
from uace.running.work import Work
from uace.storage.blobs import identify
from uace_service.settings import ServiceSettings

SMALL = {"model": TINY_MODEL, "grid": [2, 3], "method": "exact"}


def run(options, settings=None, **given):
    settings, files = (
        ServiceSettings(**settings or {"cache_bytes": 0}),
        {part: io.BytesIO(content) for part, content in given.items()},
    )
    admitted = admit_attribution(files, AttributionOptions.parse(SMALL | options), settings)
    work = Work("local", {part: identify(file)[0] for part, file in files.items()}, admitted, settings)
    return pipeline.run(files, work, Caller()).report


def hiding(model, pixels, fills=(), surrogate=None, **options):
    """The game of one input to a model in memory."""
    network = TorchNetwork(model, torch.device("cpu"))
    network(pixels[None])
    options = AttributionOptions.parse({"value": "baseline"} | options)
    return MaskedImage(MaskingSetup(network, options, 16, fills, surrogate), pixels, lambda _: None)
