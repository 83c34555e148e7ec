"""How many more images would settle an inconclusive check, if they are independent and the estimate stays as it is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uace.contract.edits import Edit
from uace.stats.clusters import Clusters
from uace.stats.columns import Flags, Indices
from uace.stats.shares import Share, share_interval
from uace.stats.within_class import LEAST_CONTRASTS, contrasts, group_sizes, images_to_add

# If the interval must narrow more than this, the estimate is too near the limit for more images to be practical.
_MOST_NARROWING = 10
_MOST_IMAGES = 100_000
_GROUPS_NAMED = 4


@dataclass(frozen=True)
class Advice:
    words: str
    images: int | None = None


_ON_THE_LIMIT = Advice(
    "The estimate is so close to the limit that no practical number of images would give a pass or a fail"
)


def narrowing(value: float, margin: float, tolerance: float) -> float:
    """Return how many times narrower the interval must be to lie on one side of the tolerance, or 1 if undefined."""
    if not math.isfinite(value + margin):
        return 1
    gap = abs(abs(value) - tolerance)
    return margin / gap if gap else math.inf


def for_edit(
    value: float, margin: float, tolerance: float, images: int, least: int, standard: Edit | None
) -> Advice | None:
    """`standard` is the edit's definition if it is one of an audit's, which run on a sample."""
    if (narrower_by := narrowing(value, margin, tolerance)) > _MOST_NARROWING:
        return _ON_THE_LIMIT
    more = max(math.ceil(images * narrower_by**2), least) - images
    words = f"To get a pass or a fail, add about {more:,} more images that the edit changes, of any class"
    if standard:
        words = (
            f"To get a pass or a fail, about {images + more:,} edited images are needed. An audit edits only a sample, "
            f"so add {standard.model_dump_json(exclude_unset=True)} to `edits`, which edits every image"
        )
    return Advice(words, more) if more > 0 else None


def for_change(narrower_by: float, images: int) -> Advice:
    if narrower_by > _MOST_NARROWING:
        return _ON_THE_LIMIT
    more = math.ceil(images * (narrower_by**2 - 1))
    return Advice(
        f"To get a pass or a fail, add about {more:,} more images like these, the same ones to both jobs", more
    )


def within_class(
    narrower_by: float, present: Flags, labels: Indices, clusters: Clusters, names: Sequence[str], concept: str
) -> Advice | None:
    if narrower_by > _MOST_NARROWING:
        return Advice(f"{_ON_THE_LIMIT.words}. An edit would measure the reliance more precisely")
    classes, sizes = group_sizes(present, labels, clusters)
    more = images_to_add(sizes, narrower_by, LEAST_CONTRASTS - contrasts(present, labels, clusters))
    largest = [divmod(at, 2) for at in np.argsort(-more, axis=None, kind="stable").tolist() if more.flat[at]]
    groups = [
        f"{more[row, has]:,} of {names[classes[row]]!r} {'with' if has else 'without'} {concept!r}"
        for row, has in largest[:_GROUPS_NAMED]
    ]
    if len(largest) > _GROUPS_NAMED:
        groups.append(f"the rest in {len(largest) - _GROUPS_NAMED:,} other such groups")
    total = int(more.sum())
    if not total:
        return None
    return Advice(
        f"To get a pass or a fail, test the concept with an edit, or add about {total:,} more images: "
        f"{', '.join(groups)}",
        total,
    )


def for_accuracy(right: Share, least: float, error_rate: float, kind: str) -> Advice:
    """Say how many more images would settle an accuracy check. If there are none yet, assume 100% accuracy.

    `least` is the minimum accuracy, and `kind` describes the images, as in "of 'cat' with 'sea'".
    """
    count = round(right.images / right.design_effect)
    share = right.value if count else 1
    size = count + 1
    while size < _MOST_IMAGES:
        low, high = share_interval(round(share * size), size, error_rate)
        if low >= least or high < least:
            more = size - count
            return Advice(
                f"To get a pass or a fail, add {'about' if count else 'at least'} {more:,} more images {kind}", more
            )
        size += 1 + size // 20
    return _ON_THE_LIMIT
