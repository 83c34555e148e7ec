"""Whether drivers hold planted concepts and real labels, and whether decoys keep nonsense out."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.concepts.photographs import LABELS
from benchmarks.data import networks
from benchmarks.data.coco import coco_probe
from benchmarks.data.xrays import xrays
from benchmarks.shared import Setup, fit, scratch, table
from uace.methods.base import Probe
from uace.methods.decoys import WORDS
from uace.methods.drivers import CredibleSet, find_drivers
from uace.stats.columns import Floats, standardise

TARGETS = 200
NOISE = 0.5
NONSENSE = (  # noqa: SIM905
    "volcano giraffe teapot banana bicycle guitar penguin castle umbrella pizza rocket sofa zebra violin tractor "
    "butterfly candle hamburger kangaroo piano rainbow sailboat strawberry tiger toaster train trumpet waterfall "
    "whale skateboard"
).split()
RADIOLOGY = (  # noqa: SIM905
    "ground-glass opacity, consolidation, bilateral lung opacities, pleural effusion, cardiomegaly, pneumothorax, "
    "atelectasis, lung nodule, pulmonary edema, clear lungs, interstitial markings, air bronchogram, hyperinflation"
).split(", ")


def _drivers(probe: Probe) -> list[list[CredibleSet]]:
    found = fit("uace", probe).drivers
    assert found is not None
    return list(found.values())


def _recovery(
    probe: Probe,
    *,
    planted: int = 3,
    spread: float = 0,
    images: int | None = None,
    combine: Callable[..., Floats] = np.sum,
    prepare: Callable[[Probe], Probe] = lambda probe: probe,
) -> list[str]:
    """Plant targets with a deviation of 1, and add random weights on all concepts, of deviation `spread`, and noise."""
    rng = np.random.default_rng(0)
    values = standardise(probe.similarities)
    truths = np.array([rng.choice(values.shape[1], planted, replace=False) for _ in range(TARGETS)])
    targets = standardise(combine(values[:, truths], axis=2))
    targets += spread * standardise(values @ rng.normal(size=(values.shape[1], TARGETS)))
    targets += rng.normal(0, NOISE, targets.shape)
    found = _drivers(prepare(replace(probe, logits=targets).take(np.sort(rng.permutation(len(probe))[:images]))))
    holds = [np.isin(truth, one.members) for sets, truth in zip(found, truths, strict=True) for one in sets]
    right = f"{np.mean([flags.any() for flags in holds]):.0%} of {len(holds)}" if holds else "No drivers"
    return [right, f"{np.sum(holds) / truths.size:.0%}"]


def _planted(setup: Setup) -> str:
    probe = setup.cifar()[0]
    files = setup.files("coco/images.zip")
    rows = [
        ["Three concepts", *_recovery(probe)],
        ["With a spread of 0.3", *_recovery(probe, spread=0.3)],
        ["With a spread of 0.5", *_recovery(probe, spread=0.5)],
        ["Three concepts, 100 images", *_recovery(probe, images=100)],
        ["Ten concepts", *_recovery(probe, planted=10)],
        ["The largest of three concepts, which is not linear", *_recovery(probe, combine=np.max)],
        [
            "Three of COCO's 80 concepts, with a spread of 0.3 and decoys",
            *_recovery(coco_probe(setup), spread=0.3, prepare=lambda p: networks.with_decoys(p, setup.encoder, files)),
        ],
    ]
    shuffled = np.random.default_rng(0).permuted(np.tile(probe.logits, TARGETS // 10), axis=0)
    by_chance = sum(map(bool, _drivers(replace(probe, logits=shuffled))))
    return (
        table(["Target", "Drivers that hold a planted concept", "Planted concepts in a driver"], rows)
        + f"\nOf {TARGETS} shuffled logits, {by_chance} had a driver. "
        f"For 1,000 mixtures of the real logits, finding the drivers took {_seconds(probe):.1f} CPU-seconds.\n"
    )


def _seconds(probe: Probe) -> float:
    targets = probe.logits @ np.random.default_rng(0).dirichlet(np.full(10, 0.2), 1000).T
    trust = probe.noisy.alignment / probe.noisy.noise
    started = time.process_time()
    find_drivers(probe.similarities, targets, trust, np.full((1000, len(trust)), True))
    return time.process_time() - started


def _coco(setup: Setup) -> str:
    whole = coco_probe(setup)
    probe = replace(whole, logits=whole.logits[:, list(LABELS)])
    found = _drivers(networks.with_decoys(probe, setup.encoder, setup.files("coco/images.zip")))
    missed = []
    others = []
    for label, sets in zip(LABELS.values(), found, strict=True):
        named = [one.named(whole.concepts) for one in sets]
        if not any(label in driver.concepts for driver in named):
            missed.append(label)
        others += [f"{' or '.join(d.concepts)} ({d.weight:+.2f}) for {label}" for d in named if label not in d.concepts]
    return (
        f"On COCO, {len(LABELS) - len(missed)} of the {len(LABELS)} matching labels are in a driver of their class. "
        f"Missed: {', '.join(missed) or 'none'}. Other drivers of those classes: {'; '.join(others) or 'none'}.\n"
    )


def _xray_lists(setup: Setup, folder: Path) -> Iterator[list[object]]:
    assert not set(NONSENSE) & set(WORDS)
    study = xrays(setup, "covid")
    lists = {"30 nonsense words": NONSENSE, "13 radiology terms": RADIOLOGY, "Both": [*NONSENSE, *RADIOLOGY]}
    for name, concepts in lists.items():
        report = study.explain(study.probe, folder, concepts=concepts).report
        covid = report.methods["uace"].classes[0]
        claimed = [entry.concept for entry in covid.importances if entry.significant or entry.driver]
        undefended = sum(bool(e.credible_interval and np.prod(e.credible_interval) > 0) for e in covid.importances)
        warns = any(warning.code == "concepts_not_readable" for warning in report.warnings)
        shown = ", ".join(entry.concept for entry in covid.headline)
        yield [name, undefended, ", ".join(claimed) or "None", shown or "Empty", "Yes" if warns else "No"]


def run(setup: Setup) -> str:
    with scratch() as folder:
        lists = list(_xray_lists(setup, Path(folder)))
    headings = ["X-rays, covid against normal", "Intervals that exclude zero", "Significant or drivers", "Headline"]
    return "\n".join([f"{setup.credit}\n", _planted(setup), _coco(setup), table([*headings, "Warning"], lists)])
