"""A world: one kind of shortcut planted in one set of photographs, with a probe set and the models trained on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

import uace
from benchmarks.data import plantings
from benchmarks.data.backbones import RESNET, TRANSFORM, features, train
from benchmarks.data.confounded import MODELS, PROBE_CONFOUNDING
from benchmarks.shared import Setup, zipped
from uace.stats.columns import Flags, Indices

# The draws before this one were looked at while the audit was designed.
DRAW = 2
Trainer = Callable[[list[bytes], Indices], nn.Module]


def head_on(backbone: str) -> Trainer:
    return lambda files, labels: train(features(files, backbone), labels, backbone)


@dataclass(frozen=True)
class World:
    name: str
    kind: str
    classes: list[str]
    files: dict[str, bytes]
    labels: Indices
    shown: Flags
    """Which probe images have the planting."""
    versions: list[list[bytes]]
    """The probe's photographs without the planting, and with it."""
    models: dict[str, nn.Module]

    def audit(self, model: nn.Module, encoder: str, folder: Path, **options: Any) -> uace.Explanation:
        return uace.explain(
            model=model,
            transform=TRANSFORM,
            class_names=self.classes,
            dataset=zipped(folder / "dataset.zip", self.files),
            options=options | {"encoder": encoder},
            progress=False,
        )


def worlds(
    setup: Setup,
    name: str,
    kinds: Sequence[str],
    *,
    probe_confounding: float = PROBE_CONFOUNDING,
    models: Mapping[str, float] = MODELS,
    trainer: Trainer = head_on(RESNET),  # noqa: B008
    bird_classes: int = 3,
    for_design: bool = False,
) -> Iterator[World]:
    """Yield a world for each kind. `models` gives the share of class 0 that has the planting in each one's training."""
    photographs = plantings.photographs(setup, name)
    for kind in kinds:
        rng = np.random.default_rng([for_design, *map(ord, name + kind), *[1] * DRAW])
        given = plantings.dealt(photographs, rng, bird_classes)
        probe, training = plantings.halves(given)[:: -1 if for_design else 1]
        versions = plantings.plant(given, kind).files
        shown = plantings.draw(given.labels[probe], probe_confounding, rng)
        trained = {}
        for model, confounding in models.items():
            planted = plantings.draw(given.labels[training], confounding, rng).tolist()
            chosen = [versions[has][row] for has, row in zip(planted, training, strict=True)]
            trained[model] = trainer(chosen, given.labels[training])
        names = [f"{given.classes[given.labels[row]]}/{row}.jpg" for row in probe]
        files = {name: versions[has][row] for name, has, row in zip(names, shown.tolist(), probe, strict=True)}
        both = [[version[row] for row in probe] for version in versions]
        yield World(name, kind, given.classes, files, given.labels[probe], shown, both, trained)
