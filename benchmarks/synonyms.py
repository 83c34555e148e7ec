"""A signal spread over real near-synonyms: is the group significant where no member is?"""

from dataclasses import replace

import numpy as np

from benchmarks.shared import Setup, claims, fit, table
from uace.contract.methods import UaceOptions
from uace.methods.groups import near_synonyms
from uace.stats.columns import standardise


def run(setup: Setup) -> str:
    probe, _, _ = setup.cifar()
    with np.load(setup.data / "cifar10-clip/clip_embeddings.npz") as arrays:
        similarities = (arrays["image_embeddings"] @ arrays["text_embeddings"].T).astype(float)
    groups = near_synonyms(similarities, UaceOptions().group_correlation)
    large = [at for at, members in enumerate(groups) if len(members) >= 4]
    signals = standardise(np.column_stack([similarities[:, groups[at]].sum(axis=1) for at in large]))

    rows = []
    for noise in (0.25, 0.5, 1.0):
        logits = signals + np.random.default_rng(0).normal(0, noise, signals.shape)
        estimate = fit("uace", replace(probe, logits=logits, similarities=similarities))
        assert estimate.groups
        joint = claims(estimate.groups.estimate)
        group = joint[range(len(large)), large]
        member = np.array([claims(estimate)[row, groups[at]].any() for row, at in enumerate(large)])
        rows.append(
            [noise, group.sum(), member.sum(), (group & ~member).sum(), (joint.sum() - group.sum()) / len(large)]
        )
    header = ["Noise", "Group significant", "Some member significant", "Group only", "Other groups significant, a fit"]
    sizes = f"The {similarities.shape[1]:,} names form {len(groups)} groups; {len(large)} have 4 members or more.\n"
    return "\n".join([sizes, table(header, rows)])
