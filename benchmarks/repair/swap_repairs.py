"""What a repair against swaps does for unseen photographs, when nobody names the shortcut or sends a mask."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from benchmarks.data.backbones import features
from benchmarks.data.worlds import World, worlds
from benchmarks.shared import Setup, scratch, table
from uace.stats.columns import Flags, Indices

KINDS = ("vignette", "ruler", "object")
MODELS = {"50% (honest)": 0.5, "95%": 0.95, "100%": 1.0}
SWAPS = [{"name": f"{part} swapped", "kind": "swap", "part": part} for part in ("background", "edges")]
OPTIONS = {"edits": SWAPS, "discover": False, "repair": {"concept": [swap["name"] for swap in SWAPS]}}


def _right(layer: dict[str, Tensor], versions: Tensor, labels: Indices) -> Flags:
    """`versions` are the features of each photograph without the mark and with it, (2, N, D)."""
    return (versions @ layer["1.weight"].T + layer["1.bias"]).argmax(dim=2).numpy() == labels


def _worst_group(right: Flags, labels: Indices) -> float:
    return float(min(right[:, labels == label].mean(axis=1).min() for label in np.unique(labels)))


def _row(world: World, name: str, versions: Tensor, setup: Setup, folder: Path) -> list[object]:
    """Repair on each half of the world's photographs in turn, and score the other half with the layer that results."""
    model = world.models[name]
    before = _right(model.state_dict(), versions, world.labels)
    after = before.copy()
    files = list(world.files.items())
    repairs = []
    halves = np.array_split(np.arange(len(files)), 2)
    for probe, unseen in (halves, halves[::-1]):
        job = replace(world, files=dict(files[row] for row in probe)).audit(model, setup.encoder, folder, **OPTIONS)
        assert job.report.repair
        repairs.append(job.report.repair)
        if job.report.repair.helps:
            job.save(folder / "repair.safetensors")
            layer = safetensors.torch.load_file(folder / "repair.safetensors")
            after[:, unseen] = _right(layer, versions[:, unseen], world.labels[unseen])
    old = _worst_group(before, world.labels)
    new = _worst_group(after, world.labels)
    reported = float(np.mean([repair.after.worst_group_accuracy for repair in repairs]))
    saved = sum(repair.helps for repair in repairs)
    return [world.kind, name, saved, old, new, round(100 * (new - old)), reported]


def run(setup: Setup) -> str:
    rows = []
    with scratch() as folder:
        for world in worlds(setup, "pets", KINDS, probe_confounding=1, models=MODELS):
            versions = torch.stack([features(files) for files in world.versions])
            rows += [_row(world, name, versions, setup, Path(folder)) for name in MODELS]
    header = ["Mark", "Model", "Saved, of 2", "Worst group, unseen: before", "After", "Gain, in points"]
    return table([*header, "Worst swapped group, as reported"], rows)
