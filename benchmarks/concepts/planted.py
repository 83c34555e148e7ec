"""Known linear truth over real similarities: what each method finds, invents and covers."""

from dataclasses import replace

import numpy as np

from benchmarks.shared import Setup, claims, fit, ranks, table, with_head
from uace.methods.base import Probe
from uace.stats.columns import Floats, Indices, centre

SEEDS = 200
COMPARED = ("uace", "uace, paper", "ycbm", "ycbm, bootstrap", "ocbm", "simple", "tcav", "bayes", "bayes_mc")
NOISE = 0.5


def truth(seed: int, similarities: Floats) -> tuple[Floats, Floats]:
    """Three concepts with equal weights, scaled to a unit signal, and a noisy target for every image."""
    rng = np.random.default_rng(seed)
    weights = np.zeros(similarities.shape[1])
    weights[rng.choice(len(weights), 3, replace=False)] = 1
    weights /= (similarities @ weights).std()
    return weights, centre(similarities) @ weights + rng.normal(0, NOISE, len(similarities))


def judge(variant: str, probe: Probe, weights: Floats, concepts: list[str]) -> Floats:
    """For each of the (T, K) truths: recall in the top ten, true and false discoveries, and coverage."""
    estimate, planted = fit(variant, probe), weights > 0
    claimed = claims(estimate)
    covered = np.full(weights.shape, np.nan)
    if estimate.margin is not None:
        # These methods weigh m = S cos α, so the truth in their units is w / cos α.
        units = 1 if variant.startswith("ycbm") else probe.noisy.alignment
        covered = 1.0 * (np.abs(estimate.mean * units - weights) <= estimate.margin * units)
    on_planted = [(ranks(estimate, concepts) < 10), claimed, covered]
    recall, found, coverage = (np.where(planted, values, 0).sum(axis=1) / 3 for values in on_planted)
    return np.column_stack([recall, found, (claimed & ~planted).sum(axis=1), coverage])


def recovery(probe: Probe, concepts: list[str], n: int) -> list[list[object]]:
    truths = [truth(seed, probe.similarities) for seed in range(SEEDS)]
    weights, targets = np.array([w for w, _ in truths]), np.array([y for _, y in truths]).T
    annotated = replace(
        probe, annotations=(probe.similarities > np.quantile(probe.similarities, 0.8, axis=0)).astype(float)
    )

    def case(variant: str, seeds: list[int]) -> Floats:
        rows: Indices = np.random.default_rng(seeds[0]).permutation(len(probe))[:n]
        source = annotated if variant == "simple" else probe
        return judge(variant, with_head(replace(source, logits=targets[:, seeds]).take(rows)), weights[seeds], concepts)

    rows: list[list[object]] = []
    for variant in COMPARED:
        # With all images, the seeds differ only in their targets, which can be the classes of one fit.
        together = n == len(probe) and variant != "ocbm"
        batches = [list(range(SEEDS))] if together else [[seed] for seed in range(SEEDS)]
        rows.append([variant, n, *np.vstack([case(variant, seeds) for seeds in batches]).mean(axis=0)])
    return rows


def run(setup: Setup) -> str:
    probe, concepts, _ = setup.cifar()
    header = ["Method", "N", "Recall in top 10", "Recall by claims", "False discoveries", "Coverage of planted weights"]
    return table(header, [row for n in (100, 500) for row in recovery(probe, concepts, n)])
