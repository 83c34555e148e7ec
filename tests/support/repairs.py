"""Probe sets with several shortcuts, and models whose weight on each is written down."""

from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import ToTensor

import uace
from tests.support.samples import lines, npz

CLASSES = ["a", "b"]
EDGES = {"name": "edges", "kind": "swap", "part": "edges"}
# Each cue is the brightness of one patch of a 32 × 32 image: its left, top, right and bottom.
PATCHES = {"subject": (12, 12, 20, 20), "frame": (0, 0, 32, 2), "stamp": (4, 4, 8, 8), "spot": (24, 24, 28, 28)}


class Patches(torch.nn.Module):
    def forward(self, batch):
        means = [batch[:, :, top:bottom, left:right].mean((1, 2, 3)) for left, top, right, bottom in PATCHES.values()]
        return torch.stack(means, dim=1) - 0.5


def scenes(count=200, seed=0, noise=0.08, **gaps):
    """Each named patch is brighter in class 1 by its gap. The subject's patch is noisy, and the others hardly."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    spread = [noise, 0.01, 0.01, 0.01]
    gap = [({"subject": 0.25} | gaps).get(name, 0) for name in PATCHES]
    shades = np.clip(0.5 + np.outer(labels - 0.5, gap) + spread * rng.normal(size=(count, 4)), 0, 1)
    shades = (255 * shades).round().astype(int)
    images = {}
    for row, label in enumerate(labels):
        image = Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
        for box, shade in zip(PATCHES.values(), shades[row].tolist(), strict=True):
            image.paste((shade,) * 3, box)
        images[f"{CLASSES[label]}/{row:03}.png"] = image
    return SimpleNamespace(images=images, labels=labels, features=shades / 255 - 0.5)


def cover(patch, colour="white"):
    return {"name": patch, "kind": "cover", "box": [side / 32 for side in PATCHES[patch]], "colour": colour}


def repaired(probe, weights, concept, edits, **options):
    """Repair a model whose score for class 1 has these weights on the patches."""
    head = torch.nn.Linear(4, options.pop("logits", 2))
    weight = torch.tensor([[float(weights.get(name, 0)) for name in PATCHES]])
    head.weight.data = torch.cat([-weight, weight])[-head.out_features :]
    head.bias.data.zero_()
    return uace.explain(
        model=torch.nn.Sequential(Patches(), head).eval(),
        transform=ToTensor(),
        dataset=probe.images,
        labels=dict(zip(probe.images, probe.labels.tolist(), strict=True)),
        class_names=CLASSES[-head.out_features :],
        edits=edits,
        encoder="demo",
        options={"repair": {"concept": concept}} | options,
        progress=False,
    )


def two_annotations(count=1000, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    marks = (rng.random((count, 2)) < 0.8) == labels[:, None]
    features = np.column_stack([labels - 0.5 + 0.4 * rng.normal(size=count), marks - 0.5])
    names = [f"{row}.jpg" for row in range(count)]
    logits = features @ [[1], [1], [1]] * [-1, 1]
    rows = [f"{name},{int(sky)},{int(sea)}" for name, (sky, sea) in zip(names, marks, strict=True)]
    return {
        "activations": npz(features=features, logits=logits, labels=labels, images=names),
        "concepts": b"sky\nsea",
        "annotations": lines(["image,sky,sea", *rows]),
    }
