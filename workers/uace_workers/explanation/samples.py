"""The images on which an audit makes its standard edits. No output of the model chooses them, so two audits pair."""

from collections.abc import Iterator, Sequence

import numpy as np

from uace.contract.edits import Edit
from uace.stats.columns import Indices
from uace_service.discovery.battery import IMAGES_OF_A_CLASS
from uace_service.formats.counterparts import counterparts
from uace_service.formats.masks import Mask
from uace_workers.explanation.measurements import Measurements

LEAST_SAMPLE, MOST_SAMPLE = 48, 400


def samples(
    edits: Sequence[Edit], measured: Measurements, masks: Sequence[Mask]
) -> Iterator[tuple[list[Edit], Indices]]:
    """Yield some of the edits at a time, with their rows: a quarter of the images, from each class in turn.

    Edits that are judged on a class's own images get up to half, and fill one class before they start the next.
    """
    assert measured.rows.pixels is not None
    order, labels = np.lexsort(measured.rows.pixels.T), _classes(measured)
    plain = [edit for edit in edits if edit.kind not in ("cover", "background")]
    yield plain, _sample(order, measured, len(order) // 4, 1)
    classes = 0 if labels is None else len(np.intersect1d(labels, measured.reported))
    size = np.clip(IMAGES_OF_A_CLASS * classes, len(order) // 4, len(order) // 2)
    if masked := [edit for edit in edits if edit.needs_masks]:
        places = counterparts(measured.images, [mask.name for mask in masks], "masks")
        has_mask = np.array([place is not None for place in places])
        yield masked, _sample(order[has_mask[order]], measured, size, IMAGES_OF_A_CLASS)
    yield [edit for edit in edits if edit.kind == "cover"], _sample(order, measured, size, IMAGES_OF_A_CLASS)


def _classes(measured: Measurements) -> Indices | None:
    """Return each image's class. Of several, that is the rarest, and of none a number after the last."""
    if not (measured.label_sets and measured.true_classes):
        return measured.labels
    has = measured.true_classes.of(measured.images)
    return np.where(has.any(axis=1), np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), has.shape[1])


def _sample(order: Indices, measured: Measurements, size: int, first: int) -> Indices:
    """Take the `first` images of each reported class, the largest class first, and then the rest in turn."""
    if (classes := _classes(measured)) is not None:
        labels, turns = classes[order], np.empty(len(order), np.intp)
        for label in np.unique(labels):
            turns[labels == label] = np.arange(np.sum(labels == label))
        is_first = (turns < first) & np.isin(labels, measured.reported)
        order = order[np.lexsort((labels, -np.bincount(labels)[labels], np.where(is_first, -1, turns)))]
    return np.sort(order[: np.clip(size, LEAST_SAMPLE, MOST_SAMPLE)])
