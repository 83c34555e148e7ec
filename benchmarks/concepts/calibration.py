"""Whether the intervals and the word "significant" mean what they say."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.concepts.planted import SEEDS, truth
from benchmarks.shared import Setup, claims, fit, table
from uace.methods.base import Probe
from uace.stats.effect import effects


def effect_coverage(probe: Probe, n: int) -> list[object]:
    """Samples are drawn with replacement, so the 500 images are the population and its slopes are known."""
    hits = defaultdict(list)
    for seed in range(SEEDS):
        weights, target = truth(seed, probe.similarities)
        rows = np.random.default_rng([n, seed]).integers(len(probe), size=n)
        for name, y in (("planted", target[:, None]), ("real", probe.logits)):
            sample = effects(probe.similarities[rows], y[rows])
            error = np.abs(sample.value - effects(probe.similarities, y).value)
            hits[name].append(error <= sample.margin(0.05))
        hits["strong"].append(hits["planted"][-1][0, weights > 0])
    return [n, *(f"{np.mean(hits[name]):.1%}" for name in ("planted", "strong", "real"))]


def shuffled(probe: Probe, n: int) -> list[object]:
    significant = []
    for seed in range(SEEDS // 10):
        rng = np.random.default_rng(seed)
        part = probe.take(rng.permutation(len(probe))[:n])
        significant.append(claims(fit("uace", replace(part, logits=rng.permuted(part.logits, axis=0)))))
    return [n, f"{np.mean(significant):.3%}", f"{np.mean(significant, axis=2).max():.1%}"]


def run(setup: Setup) -> str:
    probe, _, _ = setup.cifar()
    return "\n".join(
        [
            "How often `effect_interval` covers the population slope:\n",
            table(
                ["N", "Planted targets, all concepts", "Planted concepts only", "Real logits, all concepts"],
                [effect_coverage(probe, n) for n in (100, 500)],
            ),
            f"Concepts that `uace` calls significant, over {SEEDS} shuffled logit columns:\n",
            table(["N", "On average", "In the worst column"], [shuffled(probe, n) for n in (100, 500)]),
        ]
    )
