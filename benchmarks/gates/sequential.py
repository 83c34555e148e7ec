"""How soon a sequential gate stops, and how often it errs at the tolerance."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.transforms import ToTensor

import uace
from benchmarks.shared import Setup, scratch, table, zipped
from benchmarks.speed.many_workers import noise_images
from uace.compare.changes import ERROR_RATE
from uace.stats.columns import Floats
from uace.stats.edit_effect import edit_effects
from uace.stats.looks import Look, looks
from uace.stats.shares import share_interval
from uace.stats.within_class import within_class_slopes

IMAGES, RUNS, TOLERANCE, ACCURACY = 20_000, 500, 0.2, 0.9
# From the number of images so far and an error rate, an interval.
Intervals = Callable[[int, float], tuple[float, float]]


def _around(slopes: Any, error_rate: float) -> tuple[float, float]:
    value, margin = slopes.value.item(), slopes.margin(error_rate).item()
    return value - margin, value + margin


def _accuracy(rng: np.random.Generator) -> Intervals:
    right = np.cumsum(rng.random(IMAGES) < ACCURACY)
    return lambda n, rate: share_interval(int(right[n - 1]), n, rate)


def _edit(rng: np.random.Generator) -> Intervals:
    """The changes are skewed: most images hardly move."""
    targets: Floats = rng.normal(size=(IMAGES, 1))
    changes = rng.gamma(0.5, 4 * TOLERANCE, (IMAGES, 1))
    return lambda n, rate: _around(edit_effects(changes[:n], targets[:n]), rate)


def _within_class(rng: np.random.Generator) -> Intervals:
    """The concept goes with the class 85% of the time, and the target's variance is one."""
    labels = rng.integers(2, size=IMAGES)
    concept = np.where((rng.random(IMAGES) < 0.85) == labels, 1.0, -1.0)[:, None]
    noise = np.sqrt(1 - 0.7**2 - TOLERANCE**2 - 2 * 0.7 * TOLERANCE * 0.7)
    targets = 0.7 * (2 * labels[:, None] - 1) + TOLERANCE * concept + noise * rng.normal(size=(IMAGES, 1))
    return lambda n, rate: _around(within_class_slopes(concept[:n], targets[:n], labels[:n]), rate)


def _errs(intervals: Intervals, truth: float, planned: list[Look]) -> bool:
    """At the tolerance itself, a pass and a fail both claim more than is true."""
    found = (intervals(look.images, ERROR_RATE * look.error_share) for look in planned)
    return any(not low <= truth <= high for low, high in found)


def _error_rates() -> str:
    planned, errors = looks(IMAGES), Counter[tuple[str, bool]]()
    plans = {True: planned, False: [Look(look.images, 1) for look in planned]}
    cases = {
        "`accurate`": (_accuracy, ACCURACY),
        "`not_relied_on`, by an edit": (_edit, TOLERANCE),
        "`not_relied_on`, within class": (_within_class, TOLERANCE),
    }
    for name, (draw, truth) in cases.items():
        for seed in range(RUNS):
            intervals = draw(np.random.default_rng(seed))
            errors.update((name, allows) for allows, plan in plans.items() if _errs(intervals, truth, plan))
    header = [f"{RUNS} runs at the tolerance", "Decided, and so wrong", "The same with plain 95% intervals"]
    return table(header, [[name, *(f"{errors[name, allows] / RUNS:.1%}" for allows in plans)] for name in cases])


class _Colours(torch.nn.Module):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """Return how much of the image's red lies at its top, and how bright it is."""
        red = batch[:, 0].flatten(1)
        return torch.stack([red[:, :128].sum(dim=1) / red.sum(dim=1), batch.mean(dim=(1, 2, 3))], dim=1)


def _images_read() -> str:
    rows: list[list[object]] = []
    options = {"gates": [{"expect": "not_relied_on", "concept": "darker"}], "sequential": True}
    with scratch() as name:
        dataset = zipped(Path(name, "probe.zip"), noise_images(IMAGES, np.random.default_rng(0)))
        for weight in (0, 0.02, 0.025, 0.035, 0.05):
            head = torch.nn.Linear(2, 2, bias=False)
            head.weight.data = torch.tensor([[1.0, weight], [-1, -weight]])
            report = uace.explain(
                model=torch.nn.Sequential(_Colours(), head),
                transform=ToTensor(),
                dataset=dataset,
                edits=[{"name": "darker", "kind": "brightness", "strength": 0.5}],
                options=options,
                progress=False,
            ).report
            assert report.gate
            used, effect = report.provenance.images.used, report.gate.rules[0].checks[0].effect
            rows.append([abs(effect or 0.0), report.gate.verdict, f"{used:,} ({used / IMAGES:.0%})"])
    return table([f"An edit's effect, in a whole job on {IMAGES:,} images", "Verdict", "Images run"], rows)


def run(setup: Setup) -> str:
    return f"{_images_read()}\n{_error_rates()}"
