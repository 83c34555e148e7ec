"""Accuracy, confusions and mistakes of a multi-label model. A class is predicted when its logit is positive."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from uace.contract.reliance import Confusion, LabelSource, Mistake, Performance
from uace.contract.report import Notice
from uace.pipelines.explanation.performance import MOST_CONFUSIONS, MOST_MISTAKES, class_performance, near_chance
from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Floats
from uace.stats.shares import Share


def performance_by_label(
    has: Flags, source: LabelSource, logits: Floats, names: Sequence[str], images: Sequence[str], clusters: Clusters
) -> Performance:
    errors = has != (logits > 0)
    wrong = np.flatnonzero(errors.any(axis=1))
    right = Share(~errors.any(axis=1), clusters)

    def sides(index: int, is_missed: bool) -> dict[str, str]:
        name, absence = names[index], f"not {names[index]}"
        return {"label": name, "predicted": absence} if is_missed else {"label": absence, "predicted": name}

    confusions = [
        Confusion(**sides(index, is_missed), images=count)
        for is_missed in (True, False)
        for index, count in enumerate((errors & (has == is_missed)).sum(axis=0).tolist())
        if count
    ]
    worst = np.where(errors, np.abs(logits), -1)[wrong].argmax(axis=1)
    sureness = expit(np.abs(logits[wrong, worst]))
    return Performance(
        source=source,
        images=len(has),
        accuracy=right.value,
        accuracy_interval=right.interval(),
        classes=[
            class_performance(index, names[index], Share.among(has[:, index], ~errors[:, index], clusters))
            for index in np.flatnonzero(has.any(axis=0)).tolist()
        ],
        confusions=sorted(confusions, key=lambda entry: -entry.images)[:MOST_CONFUSIONS],
        wrong=len(wrong),
        mistakes=[
            Mistake(image=images[wrong[at]], **sides(worst[at], has[wrong[at], worst[at]]), probability=sureness[at])
            for at in np.argsort(-sureness, kind="stable")[:MOST_MISTAKES].tolist()
        ],
    )


def misreading_warnings_by_label(has: Flags, logits: Floats) -> Iterator[Notice]:
    if (varied := has.any(axis=0) & ~has.all(axis=0)).any():
        has, right = has[:, varied], (has == (logits > 0))[:, varied]
        yield from near_chance(float(np.mean([np.mean(right, axis=0, where=side) for side in (has, ~has)])), 0.5)
