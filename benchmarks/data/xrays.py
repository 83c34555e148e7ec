"""Chest X-rays, and a head that tells one disease from normal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

import uace
from benchmarks.data.backbones import TRANSFORM, features, train
from benchmarks.shared import Setup, zipped

_OF_A_CLASS = 124


@dataclass(frozen=True)
class Xrays:
    classes: list[str]
    training: dict[str, bytes]
    probe: dict[str, bytes]
    model: nn.Module
    encoder: str

    def explain(self, images: dict[str, bytes], folder: Path, **given: Any) -> uace.Explanation:
        dataset = zipped(folder / "xrays.zip", images)
        given |= {"transform": TRANSFORM, "class_names": self.classes, "encoder": self.encoder, "progress": False}
        return uace.explain(model=self.model, dataset=dataset, **given)


def xrays(setup: Setup, disease: str) -> Xrays:
    """Train a head on half of the images, and keep the rest as the probe set."""
    classes = sorted([disease, "normal"])
    files = setup.files("xrays/images.zip")
    rng = np.random.default_rng(0)
    drawn = [rng.permutation([name for name in files if name.startswith(one)])[:_OF_A_CLASS] for one in classes]
    training, probe = ({name: files[name] for names in drawn for name in names[half::2]} for half in (0, 1))
    model = train(features(list(training.values())), np.repeat([0, 1], _OF_A_CLASS // 2))
    return Xrays(classes, training, probe, model, setup.encoder)
