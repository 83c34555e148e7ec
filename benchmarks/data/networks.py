"""The pretrained networks of the studies. Embeddings take the product's own path, and stay in the user's cache."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import timm
import torch
from PIL import Image
from platformdirs import user_cache_path

from benchmarks.shared import picture
from uace.inputs.archive import Member
from uace.methods.base import Probe
from uace.methods.decoys import against_decoys, decoy_words
from uace.networks.cache import Cache
from uace.networks.classifiers.classifier import TorchNetwork
from uace.networks.encoders import concept_values
from uace.networks.encoders.embeddings import Embeddings
from uace.networks.images.image_pass import read_images
from uace.settings import ANONYMOUS_OWNER
from uace.stats.columns import Floats
from uace_service.settings import ServiceSettings


def as_files(pictures: Sequence[Image.Image]) -> dict[str, bytes]:
    files = {f"{at}.png": io.BytesIO() for at in range(len(pictures))}
    for image, file in zip(pictures, files.values(), strict=True):
        image.save(file, "PNG")
    return {name: file.getvalue() for name, file in files.items()}


def similarities(encoder: str, files: Mapping[str, bytes], concepts: Sequence[str], prompt: str = "{}") -> Floats:
    """S, (N, K), with a row for every file."""
    settings = ServiceSettings(cache_dir=user_cache_path())
    cache = Cache(ANONYMOUS_OWNER, settings)
    embeddings = Embeddings(encoder, cache, settings, lambda *_: None)
    members = [Member(name, len(file), partial(io.BytesIO, file)) for name, file in files.items()]
    outputs = read_images(members, [embeddings.reader], cache, settings)
    if left_out := outputs.unreadable + outputs.duplicates:
        raise ValueError(f"A study needs all of its images, but {left_out[0].name} is left out: {left_out[0].reason}")
    texts = embeddings.of_concepts(concepts, [prompt])[0]
    return concept_values.similarities(outputs.arrays["embeddings"].astype(np.float64), texts, {})


def with_decoys(probe: Probe, encoder: str, files: Mapping[str, bytes], prompt: str = "{}") -> Probe:
    """Test the probe's concepts against the decoy words, as a job with an encoder does."""
    decoys = similarities(encoder, files, decoy_words(probe.concepts), prompt)
    return replace(probe, beats_decoys=against_decoys(probe.similarities, decoys, probe.targets).beats)


def resnet_outputs(files: Mapping[str, bytes]) -> tuple[Floats, Floats, Floats]:
    """The features, the logits and the last layer's weight of an ImageNet ResNet-18."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    network = TorchNetwork(model, torch.device("cpu"))
    pixels = torch.stack([prepare(picture(file)) for file in files.values()])
    features, logits = (
        torch.cat(column).double().numpy() for column in zip(*map(network, pixels.split(16)), strict=True)
    )
    return features, logits, network.head_weight.double().numpy()
