"""The paper's Tables 1 to 4, in form, on photographs that have annotations."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.shared import MAIN, Setup, fit, ranks, table
from service.formats.annotations import read_annotations
from service.numerics.agreement import rank_distance
from service.numerics.columns import Floats, standardise
from service.settings import Settings
from workers.activations.classifier import TorchNetwork
from workers.methods.base import Estimate, Indices, Probe
from workers.methods.noise import estimate_noise

FEWEST_PREDICTIONS = 4


def _outputs(name: str, images: Sequence[Image.Image]) -> tuple[Floats, Floats, Floats]:
    model = timm.create_model(name, pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    network = TorchNetwork(model, torch.device("cpu"))
    batches = [network(torch.stack(list(map(prepare, images[at : at + 16])))) for at in range(0, len(images), 16)]
    features, logits = (torch.cat(column).double().numpy() for column in zip(*batches, strict=True))
    return features, logits, network.head_weight.double().numpy()


def _stand_in(images: Sequence[Image.Image], annotations: Floats) -> Floats:
    """Another network's out-of-fold guess at each label, at the level and spread of CLIP's similarities."""
    features = _outputs("resnet50.a1_in1k", images)[0]
    ridge = RidgeCV(np.logspace(-1, 4, 11))
    return 0.2 + 0.02 * standardise(
        cross_val_predict(ridge, features, annotations, cv=KFold(5, shuffle=True, random_state=0))
    )


def _kendall_distance(one: Indices, other: Indices) -> float:
    pairs = np.triu_indices(len(one), 1)
    return float(np.mean((one[:, None] < one)[pairs] != (other[:, None] < other)[pairs]))


def _rankings(probe: Probe, annotations: Floats, concepts: list[str], classes: Indices) -> str:
    def fitted(variant: str, rows: Indices) -> Estimate:
        # As in the paper, only `simple` and `tcav` see the annotations.
        return fit(variant, replace(probe, annotations=annotations).take(rows))

    everything, people = np.arange(len(probe)), annotations[:, concepts.index("person")] > 0
    simple = fitted("simple", everything)
    reference, used = ranks(simple, concepts)[classes], simple.mean[classes] != 0
    rows = []
    for variant in ("simple", *MAIN):
        own = ranks(fitted(variant, everything), concepts)[classes]
        kendall = [
            _kendall_distance(a[keep], b[keep])
            for a, b, keep in zip(reference, own, used, strict=True)
            if keep.sum() > 1
        ]
        drift = rank_distance(*(fitted(variant, everything[side]).score[classes] for side in (people, ~people)))
        rows.append(
            [
                variant,
                np.abs(own - reference)[reference < 20].mean() / len(concepts),
                np.nanmean(drift),
                np.mean(kendall),
            ]
        )
    return table(["Method", "Table 1: distance to `simple`", "Table 2: drift", "Table 3: Kendall distance"], rows)


def _noise_quality(probe: Probe, annotations: Floats) -> str:
    known = np.flatnonzero(annotations.sum(axis=0) >= 5)
    classifier, features = LogisticRegression(C=0.01, class_weight="balanced"), standardise(probe.features)
    guesses = [cross_val_predict(classifier, features, annotations[:, at], cv=5) for at in known]
    error = np.array(
        [1 - balanced_accuracy_score(annotations[:, at], guess) for at, guess in zip(known, guesses, strict=True)]
    )
    rows = []
    for kind in ("alignment", "monte_carlo", "distribution_fit"):
        noise = estimate_noise(probe, kind).mean(axis=0)[known]
        shared = [len(set(np.argsort(noise)[:k]) & set(np.argsort(error)[:k])) / k for k in (10, 20, 40)]
        rows.append([f"`{kind}`", np.corrcoef(noise, error)[0, 1], *(share / (2 - share) for share in shared)])
    return table(
        [f"Table 4: `noise`, on {len(known)} concepts", "Correlation", "Jaccard, top 10", "Top 20", "Top 40"], rows
    )


def run(setup: Setup) -> str:
    pictures = setup.pictures("coco/images.zip")
    images, concepts = list(pictures.values()), (setup.data / "coco/concepts.txt").read_text().splitlines()
    with (setup.data / "coco/annotations.csv").open("rb") as file:
        annotations = read_annotations(file, concepts, Settings()).for_images(list(pictures))
    features, logits, head = _outputs("resnet18.a1_in1k", images)
    similarities = setup.similarities(images, concepts, Path()) if setup.encoder else _stand_in(images, annotations)
    probe = Probe(features, logits, similarities, head_weight=head)
    classes = np.flatnonzero(probe.predicted.sum(axis=0) >= FEWEST_PREDICTIONS)
    credit = setup.credit("a ridge regression from ResNet-50 features to the annotations, predicted out of fold")
    scope = f"Means are over the {len(classes)} classes that are predicted {FEWEST_PREDICTIONS} times or more."
    return "\n".join(
        [f"{credit} {scope}\n", _rankings(probe, annotations, concepts, classes), _noise_quality(probe, annotations)]
    )
