"""Searching for a preprocessing with which the model reproduces the user's `expected` outputs."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from PIL import Image

from uace.contract.model import Preprocess, Preprocessing
from uace.networks.classifiers.architectures import crop_share
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.preprocessing import resolve_preprocessing
from uace.networks.device_errors import machines_fault
from uace.stats.columns import Floats
from uace.stats.same_outputs import TOLERANCE, Gap

Change = dict[str, Any]
_NORMALISATIONS = [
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
_COLOURS: list[Change] = [
    {"pixel_range": top, "mean": mean, "std": deviation, "channel_order": order}
    for top, mean, deviation in _NORMALISATIONS
    for order in ("rgb", "bgr")
]
_CROPS: list[Change] = [
    *({"crop_mode": mode, "crop_pct": share} for mode in ("center", "squash") for share in (1, 0.95, 0.9, 0.875)),
    {"crop_mode": "center", "crop_pct": crop_share(224, 232)},  # torchvision's newer weights
    {"crop_mode": "center", "crop_pct": crop_share(224, 255)},  # A much-copied tutorial
    {"crop_mode": "border", "crop_pct": 1},
]
_SIZES: list[Change] = [
    {"size": side} for side in (224, 256, 32, 64, 128, 299, 384, 28, 48, 96, 160, 192, 240, 288, 320, 448, 512)
]
INTERPOLATIONS: list[Change] = [
    {"interpolation": name, "antialias": True} for name in ("bilinear", "bicubic", "nearest", "lanczos")
]
OPENCV_INTERPOLATIONS: list[Change] = [
    {"interpolation": name, "antialias": False} for name in ("bilinear", "bicubic", "nearest", "area")
]
ROUNDINGS: list[Change] = [{"rounding": name} for name in ("torchvision", "transformers", "albumentations")]
_MAIN_STEPS = [*_COLOURS, *_CROPS, *_SIZES, *INTERPOLATIONS]
# These often change little or nothing, so trying them early would crowd out the steps that matter.
_FINE_STEPS: list[Change] = [
    {"exif_rotation": True},
    {"exif_rotation": False},
    *ROUNDINGS,
    *OPENCV_INTERPOLATIONS,
    {"interpolation": "bilinear", "antialias": False, "rounding": "albumentations"},
]
_ALL_STEPS = [*_MAIN_STEPS, *_FINE_STEPS]
_COMMON_CROPS: list[Change] = [
    {"interpolation": "bilinear", "crop_mode": mode, "crop_pct": share}
    for mode, share in (("squash", 1), ("center", 0.875), ("center", 1))
]
# What most training code does: the first three normalisations in RGB at any size, or any colours at 224 pixels.
_COMMON: list[Change] = [
    *(size | crop | colours for size in _SIZES for crop in _COMMON_CROPS for colours in _COLOURS[:6:2]),
    *({"size": 224} | crop | colours for crop in _COMMON_CROPS for colours in _COLOURS),
]
_MOST_STEPS = 8
# A mean gap this small is float rounding.
_EXACT = 1e-4


def logits_with(classifier: Classifier, preprocessing: Preprocessing, pictures: Sequence[Image.Image]) -> Floats | None:
    """Return the pictures' logits under this preprocessing, or None if the model cannot take it."""
    other = classifier.with_preprocessing(preprocessing)
    try:
        logits = other.network(torch.stack([other.prepare(picture) for picture in pictures]))[1]
    except Exception as error:
        if machines_fault(error):
            raise
        return None
    return logits.double().numpy() if logits.isfinite().all() else None


def as_good_as_the_best(gaps: Sequence[Gap | None]) -> list[int]:
    """Return the indices of the candidates whose error (`Gap`) is within tolerance and near the least, best first."""
    means = {at: gap.mean for at, gap in enumerate(gaps) if gap and gap.largest <= TOLERANCE}
    limit = 2 * min(means.values(), default=0) + _EXACT
    return sorted((at for at in means if means[at] <= limit), key=means.__getitem__)


@dataclass(frozen=True)
class _Trial:
    key: str
    preprocessing: Preprocessing
    gap: Gap | None
    """None if the model cannot take the preprocessing."""
    error: float
    """The mean distance from the user's outputs, in logits."""

    @property
    def fits(self) -> bool:
        return self.gap is not None and self.gap.largest <= TOLERANCE

    @property
    def is_exact(self) -> bool:
        return self.gap is not None and self.fits and self.gap.mean <= _EXACT


class PreprocessingSearch:
    """A best-first search over normalisation, crop, size and interpolation.

    The search tries the classifier's own preprocessing and the common ones. Then it takes the best so far, and changes
    one of these settings at a time. The common ones come first because two wrong settings can mask each other.
    Antialiasing, rounding and EXIF rotation are tried last.

    `gap` compares the logits of `pictures` with the user's. `on_trial` is called before each forward pass.
    """

    def __init__(
        self,
        classifier: Classifier,
        pictures: Sequence[Image.Image],
        gap: Callable[[Floats], Gap],
        on_trial: Callable[[], None],
    ) -> None:
        assert classifier.used.preprocess
        self._classifier = classifier
        self._start = classifier.used.preprocess
        self._pictures = pictures
        self._gap = gap
        self._on_trial = on_trial
        self._trials: dict[str, _Trial] = {}

    def candidates(self, fixed: Collection[str]) -> list[Preprocessing]:
        """Return the preprocessings that fit, the best first. The keys in `fixed` keep their values."""
        best = self._refined(self._nearest(fixed), fixed)
        nearby = {trial.key: trial for trial in [best, *self._neighbours(best, _ALL_STEPS, fixed)]}
        trials = list(nearby.values())
        return [trials[at].preprocessing for at in as_good_as_the_best([trial.gap for trial in trials])]

    def _nearest(self, fixed: Collection[str]) -> _Trial:
        reached: dict[str, _Trial] = {}
        for change in [{}, *_COMMON]:
            trial = self._try(self._changed(self._start, change, fixed))
            if trial.is_exact:
                return trial
            reached[trial.key] = trial

        left: set[str] = set()
        for _ in range(_MOST_STEPS):
            waiting = [trial for key, trial in reached.items() if key not in left]
            if not waiting:
                break
            current = min(waiting, key=attrgetter("error"))
            left.add(current.key)
            for trial in self._neighbours(current, _MAIN_STEPS, fixed):
                if trial.is_exact:
                    return trial
                reached[trial.key] = trial
            if current.fits and current is min(reached.values(), key=attrgetter("error")):
                break
        return min(reached.values(), key=attrgetter("error"))

    def _refined(self, best: _Trial, fixed: Collection[str]) -> _Trial:
        """Take the best of all steps for as long as that brings the outputs nearer."""
        for _ in range(_MOST_STEPS):
            nearest = min(self._neighbours(best, _ALL_STEPS, fixed), key=attrgetter("error"))
            if best.is_exact or nearest.error >= best.error:
                break
            best = nearest
        return best

    def _neighbours(self, trial: _Trial, steps: Sequence[Change], fixed: Collection[str]) -> Iterator[_Trial]:
        for change in steps:
            yield self._try(self._changed(trial.preprocessing, change, fixed))

    def _changed(self, current: Preprocessing, change: Change, fixed: Collection[str]) -> Preprocessing:
        in_colour = resolve_preprocessing(current, Preprocess(**change), 3)
        changed = resolve_preprocessing(in_colour, Preprocess(), len(current.mean))
        kept = {key: getattr(current, key) for key in Preprocessing.model_fields if key in fixed or key not in change}
        return changed.model_copy(update=kept)

    def _try(self, preprocessing: Preprocessing) -> _Trial:
        key = preprocessing.model_dump_json()
        if key not in self._trials:
            self._on_trial()
            logits = logits_with(self._classifier, preprocessing, self._pictures)
            if logits is None:
                self._trials[key] = _Trial(key, preprocessing, None, math.inf)
            else:
                gap = self._gap(logits)
                # Rank by absolute error. A gap is relative to the logits' range, which would reward inflating them.
                self._trials[key] = _Trial(key, preprocessing, gap, gap.mean * max(np.ptp(logits), 1e-3))
        return self._trials[key]
