"""The two-layer convolutional classifier that the paper's controlled studies explain."""

from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import nn

from uace.demo.training import as_tensor, train
from uace.methods.base import Probe
from uace.networks.classifiers.classifier import TorchNetwork
from uace.stats.columns import Floats


def train_classifier(
    images: Sequence[Image.Image], labels: Sequence[int], seed: int
) -> Callable[[Sequence[Image.Image], Floats], Probe]:
    """A function that makes a probe of the trained model from images and their similarities."""
    torch.manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU()),
        *(nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(64, 2)),
    )
    pixels, wanted, loss = as_tensor(images), torch.tensor(labels), nn.CrossEntropyLoss()
    train(model, lambda rows: loss(model(pixels[rows]), wanted[rows]), len(images), steps=200, rate=5e-3)
    network = TorchNetwork(model, torch.device("cpu"))

    def probe(shown: Sequence[Image.Image], similarities: Floats) -> Probe:
        features, logits = (output.double().numpy() for output in network(as_tensor(shown)))
        return Probe(features, logits, similarities, head_weight=network.head_weight.double().numpy())

    return probe
