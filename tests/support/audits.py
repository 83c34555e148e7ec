"""Scenes whose class is their colour, and models that are written down, so that what each leans on is known."""

import tempfile
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image, ImageFilter
from torchvision.transforms import ToTensor

import uace
from tests.support.samples import encoded, zipped
from uace.demo import scenes

CLASSES = ["red", "blue"]
FACETS = {
    "artefacts": {"concepts": ["watermark"], "prompt": "{}", "none": scenes.SHAPES},
    "pattern": {"concepts": list(scenes.PATTERNS), "prompt": "{}", "none": scenes.SHAPES, "context": False},
}


class Cues(torch.nn.Module):
    """How red the image is rather than blue, how white its bottom right is, and how sharp it is."""

    def forward(self, batch):
        redness = (batch[:, 0] - batch[:, 2]).flatten(1)
        white = (batch[:, :, 24:, 20:].amin(dim=1) - 0.6).clamp(min=0).flatten(1).sum(dim=1).clamp(max=2)
        sharp = batch.diff(dim=3).abs().flatten(1).amax(dim=1)
        return torch.stack([redness.amax(dim=1) + redness.amin(dim=1), white - 1, sharp - 0.35], dim=1)


def model(watermark=0.0, sharpness=0.0, logits=2):
    head = torch.nn.Linear(3, logits, bias=False)
    weight = torch.tensor([[1.0, watermark, sharpness]])
    head.weight.data = torch.cat([weight, -weight]) if logits == 2 else -weight
    return torch.nn.Sequential(Cues(), head).eval()


def probe(count=200, seed=0, together=0.8, blurred=0.0):
    """The watermark goes with red."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    marked, soft = (rng.random(count) < together) == (labels == 0), rng.random(count) < blurred
    images = {}
    for row, label in enumerate(labels):
        shape, pattern = scenes.SHAPES[rng.integers(3)], (*scenes.PATTERNS, None)[rng.integers(3)]
        image = scenes.Scene(shape, CLASSES[label], pattern, bool(marked[row])).draw(rng)
        images[f"{CLASSES[label]}/{row}.png"] = image.filter(ImageFilter.GaussianBlur(2)) if soft[row] else image
    return SimpleNamespace(images=images, names=np.array(list(images)), labels=labels, marked=marked, soft=soft)


def logits(network, images):
    with torch.no_grad():
        return network(torch.stack([ToTensor()(image) for image in images])).double().numpy()


def audit(network, images, class_names=CLASSES, options=None, **parts):
    options = {"facets": FACETS} | (options or {})
    given = {"transform": ToTensor(), "encoder": "demo", "progress": False}
    return uace.explain(model=network, dataset=images, class_names=class_names, options=options, **given, **parts)


def with_masks(network, images, *arguments, **parts):
    """Audit with masks that leave the bottom of each scene, where the watermark is, as its background."""
    mask = Image.new("L", (32, 32))
    mask.paste(255, (0, 0, 32, 22))
    with tempfile.NamedTemporaryFile(suffix=".zip") as file:
        file.write(zipped(dict.fromkeys(images, encoded(mask))))
        file.flush()
        return audit(network, images, *arguments, masks=file.name, **parts)


def first(findings, kind):
    return next(finding for finding in findings if finding.kind == kind)
