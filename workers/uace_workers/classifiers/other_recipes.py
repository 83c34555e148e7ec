"""The search for a preprocessing under which a model gives the outputs that its owner gets."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image

from uace.contract.options import Preprocess
from uace.stats.columns import Floats
from uace.stats.same_outputs import Gap
from uace_workers.classifiers.classifier import Classifier
from uace_workers.classifiers.preprocessing import resolve_preprocessing
from uace_workers.device_errors import machines_fault

Change = dict[str, Any]
_COLOURS = [
    (1, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),  # ImageNet's
    (1, [0.5], [0.5]),
    (1, [0], [1]),
    (1, [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),  # CLIP's
    (1, [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]),  # CIFAR-10's, in its two usual versions
    (1, [0.4914, 0.4822, 0.4465], [0.247, 0.2435, 0.2616]),
    (1, [0.1307], [0.3081]),  # MNIST's
    (255, [0], [1]),
    (255, [103.939, 116.779, 123.68], [1]),  # Caffe's, blue first
]
# The alternatives for each aspect. One that is wrong is tried against the others while the rest stay as they are.
_ASPECTS: list[list[Change]] = [
    [
        {"pixel_range": top, "mean": mean, "std": deviation, "channel_order": order}
        for top, mean, deviation in _COLOURS
        for order in ("rgb", "bgr")
    ],
    [{"crop_mode": mode, "crop_pct": share} for mode in ("center", "squash") for share in (1, 0.95, 0.9, 0.875)]
    + [{"crop_mode": "border", "crop_pct": 1}],
    [{"size": side} for side in (32, 64, 96, 128, 160, 192, 224, 240, 256, 288, 299, 320, 384, 448, 512)],
    [{"interpolation": name} for name in ("bilinear", "bicubic", "nearest", "lanczos")],
]
_ROUNDS = 3
_EXACT = 1e-4


def logits_with(classifier: Classifier, change: Change, pictures: Iterable[Image.Image]) -> Floats | None:
    """Return the logits under the changed preprocessing, or None if the model cannot take it."""
    own = classifier.used.preprocess
    assert own
    try:
        used = classifier.used.model_copy(
            update={"preprocess": resolve_preprocessing(own, Preprocess(**change), len(own.mean))}
        )
        other = replace(classifier, used=used, own_transform=None)
        logits = torch.cat([other.network(other.prepare(picture)[None])[1] for picture in pictures])
    except Exception as error:
        if machines_fault(error):
            raise
        return None
    return logits.double().numpy() if logits.isfinite().all() else None


def fitting_change(classifier: Classifier, pictures: Sequence[Image.Image], gap: Callable[[Floats], Gap]) -> Change:
    """Return the usual change of preprocessing that comes nearest, improving on one aspect at a time."""
    tried: dict[str, float] = {}

    def distance(change: Change) -> float:
        if (key := repr(sorted(change.items()))) not in tried:
            logits = logits_with(classifier, change, pictures)
            tried[key] = float("inf") if logits is None else gap(logits).mean
        return tried[key]

    best: Change = {}
    for alternatives in _ASPECTS * _ROUNDS:
        if distance(best) > _EXACT:
            best = min([best, *(best | change for change in alternatives)], key=distance)
    # What changes nothing need not be said.
    for key in list(best):
        if distance(shorter := {name: value for name, value in best.items() if name != key}) <= distance(best) + 1e-9:
            best = shorter
    return best
