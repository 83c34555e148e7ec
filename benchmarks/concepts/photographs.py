"""The main job: does an ImageNet class get the label that matches it, and can the encoder see the labels?"""

from dataclasses import replace

import numpy as np

from benchmarks.data import networks
from benchmarks.data.coco import coco_probe
from benchmarks.shared import Setup, ranks, table
from uace.contract.methods import MethodName, MethodOptions
from uace.methods.registry import run_method
from uace.stats.separation import POOR_AUC, auc

LABELS = {340: "zebra", 386: "elephant", 404: "airplane", 963: "pizza", 861: "toilet", 820: "train", 281: "cat"}
LABELS |= {795: "skis", 937: "broccoli", 779: "bus", 620: "laptop", 752: "tennis racket"}
METHODS: tuple[MethodName, ...] = ("uace", "ycbm", "bayes")


def run(setup: Setup) -> str:
    whole, files = coco_probe(setup), setup.files("coco/images.zip")
    assert whole.annotations is not None
    concepts, rows, seen = list(whole.concepts), [], []
    for prompt in ("{}", "a photo of a {}."):
        similarities = networks.similarities(setup.encoder, files, concepts, prompt)
        probe = replace(whole, similarities=similarities, logits=whole.logits[:, list(LABELS)])
        for method in METHODS:
            estimate = run_method(method, probe, MethodOptions())
            assert estimate.fidelity
            places = ranks(estimate, concepts)[range(len(LABELS)), list(map(concepts.index, LABELS.values()))] + 1
            rows.append([f"`{prompt}`", method, np.sum(places == 1), places.max(), estimate.fidelity.r2.mean()])
        aucs = auc(similarities, whole.annotations >= 0.5)
        poor = [f"{concepts[at]} {aucs[at]:.2f}" for at in np.argsort(aucs) if aucs[at] < POOR_AUC]
        seen.append([f"`{prompt}`", np.nanmedian(aucs), ", ".join(poor) or "–"])
    return "\n".join(
        [
            f"{setup.credit}\n",
            table(["Prompt", "Method", f"Label first, of {len(LABELS)}", "Its worst rank", "Held-out R²"], rows),
            table(["Prompt", f"Median `auc` of the {len(concepts)} labels", f"Labels under {POOR_AUC}"], seen),
        ]
    )
