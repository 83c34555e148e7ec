"""The paper's Tables 1 to 5, on photographs that have annotations."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_predict

from benchmarks.data.coco import coco_probe
from benchmarks.paper.rankings import distance, kendall_distance, shuffled_ties, with_error
from benchmarks.shared import Setup, fit, ranks, table
from uace.methods.base import Estimate, Probe
from uace.methods.noise import estimate_noise
from uace.stats.agreement import rank_distance
from uace.stats.columns import Floats, Indices, standardise

FEWEST_PREDICTIONS = 4
# The paper's figures. Where there are two, they are for ADE20K and for PASCAL.
RANKINGS = {
    "simple": (None, "0.41", None),
    "uace": ("0.09, 0.11", "0.19", "0.34, 0.32"),
    "uace, paper": ("0.09, 0.11", "0.19", "0.34, 0.32"),
    "ycbm": ("0.16, 0.18", "0.33", "0.48, 0.52"),
    "ocbm": ("0.19, 0.20", "0.32", "0.48, 0.52"),
    "tcav": ("0.13, 0.41", "0.41", "0.36, 0.46"),
    "bayes": ("0.39, 0.40", None, None),
    "bayes_mc": ("0.43, 0.45", None, None),
}
TABLE_4 = {
    "alignment": (0.36, 0.11, 0.29, 0.36),
    "monte_carlo": (-0.13, 0, 0.08, 0.21),
    "distribution_fit": (0.06, 0.11, 0.19, 0.31),
}
TABLE_4_SHARES = (10 / 215, 40 / 215, 80 / 215)


def _rankings(probe: Probe, classes: Indices) -> str:
    assert probe.annotations is not None
    people = probe.annotations[:, probe.concepts.index("person")] > 0
    simple = fit("simple", probe)
    reference = ranks(simple, probe.concepts)[classes]

    def measures(variant: str) -> tuple[Floats, Floats, Floats]:
        halves: list[Estimate] = [fit(variant, probe.take(np.flatnonzero(side))) for side in (people, ~people)]
        # A class that a method gives up on in one half has no ranking there to drift from.
        explained = (halves[0].explained & halves[1].explained)[classes]
        drift = np.where(explained, rank_distance(*(half.score[classes] for half in halves)), np.nan)
        own = ranks(fit(variant, probe), probe.concepts)[classes]
        return distance(reference, own, 20), drift, kendall_distance(reference, own, simple.mean[classes] != 0)

    rows = []
    for variant, paper in RANKINGS.items():
        measured = measures(variant)
        rows.append([variant, *map(with_error, measured, paper), np.isfinite(measured[1]).sum()])
    header = ["Method", "Distance to `simple`", "Drift", "Kendall distance", "Classes with a drift"]
    positive = np.sum(simple.score[classes] > 0, axis=1).mean()
    chance = distance(reference, shuffled_ties(np.zeros(reference.shape), np.random.default_rng(0)), 20).mean()
    facts = (
        f"`simple` gives {positive:.0f} concepts a positive weight, on average. A random order is {chance:.2f} from it."
    )
    return f"{facts}\n\n{table(header, rows)}"


def _noise_quality(probe: Probe) -> str:
    assert probe.annotations is not None
    known = np.flatnonzero(probe.annotations.sum(axis=0) >= 5)
    classifier, features = LogisticRegression(C=0.01, class_weight="balanced"), standardise(probe.features)
    error = np.array(
        [
            1 - balanced_accuracy_score(labels, cross_val_predict(classifier, features, labels, cv=5))
            for labels in probe.annotations.T[known]
        ]
    )
    tops, rows = [round(share * len(known)) for share in TABLE_4_SHARES], []
    for kind, paper in TABLE_4.items():
        noise = (probe.noisy.s if kind == "alignment" else estimate_noise(probe, kind)).mean(axis=0)[known]
        shared = [len(set(np.argsort(noise)[:k]) & set(np.argsort(error)[:k])) / k for k in tops]
        ours = [np.corrcoef(noise, error)[0, 1], *(share / (2 - share) for share in shared)]
        rows.append([f"`{kind}`", *(f"{value:.2f} [{theirs:.2f}]" for value, theirs in zip(ours, paper, strict=True))])
    header = [f"`noise`, on {len(known)} concepts", "Correlation", *(f"Jaccard, top {k}" for k in tops)]
    return table(header, rows)


def run(setup: Setup) -> str:
    probe = coco_probe(setup)
    classes = np.flatnonzero(probe.predicted.sum(axis=0) >= FEWEST_PREDICTIONS)
    scope = f"Means are over the {len(classes)} classes that are predicted {FEWEST_PREDICTIONS} times or more."
    return "\n".join([f"{setup.credit} {scope}\n", _rankings(probe, classes), _noise_quality(probe)])
