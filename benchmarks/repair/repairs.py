"""What a repair does for images that its job never saw."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from benchmarks.data import backbones, confounded
from benchmarks.reliance import shortcuts
from benchmarks.shared import Setup, scratch, table
from uace.pipelines.explanation import pipeline
from uace.pipelines.explanation.repair import Repaired, repair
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


def repair_of(job: Callable[[], object]) -> Repaired:
    """Run a job, and take its repair from the pipeline, since a job gives out no layer that does not help."""
    found = []

    def keep(*given: Any) -> Repaired | None:
        found.append(repair(*given))
        return found[-1]

    with mock.patch.object(pipeline, "repair", keep):
        job()
    assert found[0]
    return found[0]


def run(setup: Setup) -> str:
    pairs, found = confounded.cats(setup), defaultdict(list)
    features = shortcuts.features_of(pairs)
    with scratch() as name:
        folder = Path(name)
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            order = rng.permutation(len(pairs.labels))
            probe, unseen, training = np.split(order, [PROBE_IMAGES, PROBE_IMAGES + UNSEEN_IMAGES])
            shown = pairs.draw(probe, confounded.PROBE_CONFOUNDING, rng)
            for label, confounding in confounded.MODELS.items():
                versions = pairs.draw(training, confounding, rng).astype(int)
                model = backbones.train(features[versions, training], pairs.labels[training])
                own, head = deepcopy(model.state_dict()), model.get_submodule("1")
                for way, concept in WAYS.items():
                    model.load_state_dict(own)
                    before = _worst_group(head, features[:, unseen], pairs.labels[unseen])
                    options = {"encoder": setup.encoder, "repair": {"concept": concept}}
                    repaired = repair_of(partial(shortcuts.explain, pairs, model, probe, shown, folder, **options))
                    model.load_state_dict(safetensors.torch.load(repaired.file))
                    after = _worst_group(head, features[:, unseen], pairs.labels[unseen])
                    told = repaired.report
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
