"""Accuracy, confusions and mistakes, and warnings that the model may have been loaded incorrectly."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, softmax

from uace.contract.reliance import ClassPerformance, Confusion, LabelSource, Mistake, Performance
from uace.contract.report import Notice
from uace.methods.base import decisions
from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, Indices
from uace.stats.shares import Share

MOST_CONFUSIONS = 20
MOST_MISTAKES = 100
# Accuracy counts as near chance if it is under this fraction of the way from chance to 100%.
NEAR_CHANCE = 0.2
_LEAST_IMAGES_A_CLASS = 5


def performance(
    labels: Indices,
    source: LabelSource,
    logits: Floats,
    names: Sequence[str],
    images: Sequence[str],
    clusters: Clusters,
) -> Performance:
    predicted = decisions(logits)
    right, wrong = predicted == labels, np.flatnonzero(predicted != labels)
    confusions = Counter(sorted(zip(labels[wrong].tolist(), predicted[wrong].tolist(), strict=True)))
    sureness = softmax(logits[wrong], axis=1).max(axis=1) if logits.shape[1] > 1 else expit(np.abs(logits[wrong, 0]))
    surest = np.argsort(-sureness, kind="stable")[:MOST_MISTAKES]
    return Performance(
        source=source,
        images=len(labels),
        accuracy=right.mean(),
        accuracy_interval=Share(right, clusters).interval(),
        classes=[
            class_performance(index, names[index], Share.among(labels == index, right, clusters))
            for index in np.unique(labels).tolist()
        ],
        confusions=[
            Confusion(label=names[label], predicted=names[choice], images=count)
            for (label, choice), count in confusions.most_common(MOST_CONFUSIONS)
        ],
        wrong=len(wrong),
        mistakes=[
            Mistake(image=images[row], label=names[labels[row]], predicted=names[predicted[row]], probability=sure)
            for row, sure in zip(wrong[surest].tolist(), sureness[surest].tolist(), strict=True)
        ],
    )


def class_performance(index: int, name: str, right: Share) -> ClassPerformance:
    return ClassPerformance(
        index=index, name=name, images=right.images, accuracy=right.value, accuracy_interval=right.interval()
    )


def near_chance(balanced: float, chance: float) -> Iterator[Notice]:
    if balanced < chance + NEAR_CHANCE * (1 - chance):
        yield Notice(
            code="accuracy_near_chance",
            detail=(
                f"The model's balanced accuracy is {balanced:.0%}, and chance is {chance:.0%}. The model may have "
                "been loaded wrongly, and then none of these numbers describes it. Check the preprocessing "
                "(`model.preprocess`: size, mean, std), the class order (`model.class_names`), the weights "
                "(`model.weights_key`) and the labels."
            ),
        )


def misreading_warnings(found: Performance, classes: int, labels: Indices, clusters: Clusters) -> Iterator[Notice]:
    """Warn if balanced accuracy is near chance, or if classes appear to be swapped."""
    yield from near_chance(float(np.mean([entry.accuracy for entry in found.classes])), 1 / classes)
    sizes = {
        entry.name: entry.images
        for entry in found.classes
        if clusters[labels == entry.index].count >= _LEAST_IMAGES_A_CLASS
    }
    mostly = {c.label: c.predicted for c in found.confusions if 2 * c.images > sizes.get(c.label, np.inf)}
    # If the names are permuted, class A is mostly predicted as B, and B in turn as some other class.
    if swapped := [f"{label!r} as {choice!r}" for label, choice in mostly.items() if choice in mostly]:
        yield Notice(
            code="classes_swapped",
            detail=(
                f"The model mostly predicts {', '.join(swapped[:5])}. Check the class order: `model.class_names` must "
                "be in the order of the logits, and class indices in the labels start at 0."
            ),
        )
