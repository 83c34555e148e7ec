"""What a repair does for images that its job never saw."""

from collections import defaultdict
from copy import deepcopy
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from benchmarks import backbones, confounded, shortcuts
from benchmarks.shared import Setup, scratch, table
from uace.stats.columns import Indices

SEEDS = range(10)
PROBE_IMAGES = 120
UNSEEN_IMAGES = 120
WAYS = {"Edited pairs": "edited", "Reweighted groups": "annotated"}


@torch.no_grad()
def _worst_group(head: nn.Module, features: Tensor, labels: Indices) -> float:
    """`features` are of each photograph without the concept and with it, (2, N, D)."""
    right = head(features).argmax(dim=2).numpy() == labels
    return min(right[:, labels == label].mean(axis=1).min() for label in np.unique(labels))


def run(setup: Setup) -> str:
    pairs, found = confounded.cats(setup), defaultdict(list)
    features = shortcuts.features_of(pairs)
    with scratch() as name:
        folder = Path(name)
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(pairs.labels))
            probe, unseen, training = np.split(order, [PROBE_IMAGES, PROBE_IMAGES + UNSEEN_IMAGES])
            shown = pairs.draw(probe, shortcuts.PROBE_CONFOUNDING, rng)
            for label, confounding in shortcuts.MODELS.items():
                versions = pairs.draw(training, confounding, rng).astype(int)
                model = backbones.train(features[versions, training], pairs.labels[training])
                own, head = deepcopy(model.state_dict()), model.get_submodule("1")
                for way, concept in WAYS.items():
                    model.load_state_dict(own)
                    before = _worst_group(head, features[:, unseen], pairs.labels[unseen])
                    job = shortcuts.explain(
                        pairs, model, probe, shown, folder, encoder=setup.encoder, repair={"concept": concept}
                    )
                    job.save(folder / "repair.safetensors")
                    model.load_state_dict(safetensors.torch.load_file(folder / "repair.safetensors"))
                    after, told = _worst_group(head, features[:, unseen], pairs.labels[unseen]), job.report.repair
                    assert told
                    said = told.after.worst_group_accuracy, told.before.reliance, told.after.reliance
                    found[label, way].append((before, after, *said, after - before >= 0.3, told.helps))
    header = [
        "Model",
        "Fitted on",
        "Worst group, unseen: before",
        "After",
        "After, as reported",
        "Reliance: before",
        "After",
    ]
    rows = [
        [
            *case,
            *np.mean(np.array(runs, float), axis=0)[:5].tolist(),
            *np.sum(np.array(runs, float), axis=0)[5:].astype(int).tolist(),
        ]
        for case, runs in found.items()
    ]
    return table([*header, f"Gained 30 points, of {len(SEEDS)}", "Said to help"], rows)
