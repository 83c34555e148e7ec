"""How far a ranking moves between two disjoint parts of one probe set."""

import numpy as np

from benchmarks.shared import Setup, fit, ranks, table
from uace.methods.base import Estimate, Probe
from uace.stats.agreement import rank_distance

SEEDS = 20
COMPARED = ("uace", "uace, paper", "ycbm", "ocbm", "tcav", "bayes", "bayes_mc")
VEHICLES = ("airplane", "automobile", "ship", "truck")


def r2_on(other: Probe, variant: str, estimate: Estimate, fitted_on: Probe) -> float:
    if variant in ("ocbm", "tcav"):
        return np.nan
    weights = estimate.mean * (1 if variant == "ycbm" else fitted_on.noisy.alignment)
    predicted = (other.similarities - fitted_on.similarities.mean(axis=0)) @ weights.T + fitted_on.logits.mean(axis=0)
    return float(np.mean(1 - np.mean((predicted - other.logits) ** 2, axis=0) / other.logits.var(axis=0)))


def run(setup: Setup) -> str:
    probe, concepts, labels = setup.cifar()
    vehicle = np.isin(labels, VEHICLES)
    measured: dict[str, list[list[float]]] = {variant: [] for variant in COMPARED}
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        sides = (rng.permutation(len(probe)) < len(probe) // 2, rng.random(len(probe)) < np.where(vehicle, 0.8, 0.2))
        splits = [(probe.take(np.flatnonzero(side)), probe.take(np.flatnonzero(~side))) for side in sides]
        for variant in COMPARED:
            fits = [[fit(variant, part) for part in split] for split in splits]
            drifts = [float(np.nanmean(rank_distance(*(one.score for one in pair)))) for pair in fits]
            measured[variant].append([*drifts, r2_on(splits[0][1], variant, fits[0][0], splits[0][0])])

    own = [concepts.index({"automobile": "car", "ship": "boat"}.get(name, name)) for name in sorted(set(labels))]
    rows = [
        [variant, *np.mean(measured[variant], axis=0), ranks(fit(variant, probe), concepts)[range(10), own].max() + 1]
        for variant in COMPARED
    ]
    return table(["Method", "Drift, halves", "Drift, shift", "R²", "Worst rank of a class's own name"], rows, 3)
