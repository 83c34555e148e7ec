"""Sampling the images for an audit's standard edits. No model output is used, so two audits get the same sample."""

from collections.abc import Iterator, Sequence

import numpy as np

from uace.audit.battery import IMAGES_OF_A_CLASS
from uace.contract.edits import Edit
from uace.inputs.counterparts import counterparts
from uace.inputs.masks import Mask
from uace.pipelines.explanation.measurements import Measurements
from uace.stats.columns import Indices

LEAST_SAMPLE, MOST_SAMPLE = 48, 400


def samples(
    edits: Sequence[Edit], measured: Measurements, masks: Sequence[Mask]
) -> Iterator[tuple[list[Edit], Indices]]:
    """Yield groups of edits, each with its sample of rows. The default is a quarter of the images, balanced by class.

    Edits that are judged within each class get up to half of the images, and fill one class before the next.
    """
    assert measured.rows.pixels is not None
    order, labels = np.lexsort(measured.rows.pixels.T), _classes(measured)
    # Take one image from every cluster before taking a second from any.
    order = order[np.argsort(_rank_within_key(measured.clusters.numbers[order]), kind="stable")]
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
    """Return each image's class. A multi-label image gets its rarest class, or an extra index if it has none."""
    if not (measured.label_sets and measured.true_classes):
        return measured.labels
    has = measured.true_classes.of(measured.images)
    return np.where(has.any(axis=1), np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), has.shape[1])


def _rank_within_key(keys: Indices) -> Indices:
    """Return, for each entry, how many earlier entries have the same key."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.intp)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def _sample(order: Indices, measured: Measurements, size: int, first: int) -> Indices:
    """Sample about `size` rows: `first` of each reported class, largest class first, then from each class in turn."""
    if (classes := _classes(measured)) is not None:
        labels = classes[order]
        ranks = _rank_within_key(labels)
        is_first = (ranks < first) & np.isin(labels, measured.reported)
        order = order[np.lexsort((labels, -np.bincount(labels)[labels], np.where(is_first, -1, ranks)))]
    return np.sort(order[: np.clip(size, LEAST_SAMPLE, MOST_SAMPLE)])
