"""Sampling the images for an audit's standard edits. No model output is used, so two audits get the same sample."""

import numpy as np

from uace.audit.battery import IMAGES_OF_A_CLASS
from uace.pipelines.explanation.measurements import Measurements
from uace.stats.columns import Indices

LEAST_SAMPLE, MOST_SAMPLE = 48, 400


def sample_evenly(measured: Measurements) -> Indices:
    """Sample a quarter of the images, from each class in turn."""
    images = len(measured.images)
    return _sample(np.arange(images), measured, size=images // 4, first=1)


def sample_by_class(rows: Indices, measured: Measurements) -> Indices:
    """Sample some of `rows` for edits that are judged class by class.

    With many classes this takes up to half of the images, and gives one class enough before the next gets any.
    """
    images = len(measured.images)
    classes = 0 if measured.labels is None else len(np.intersect1d(main_classes(measured), measured.reported))
    size = int(np.clip(IMAGES_OF_A_CLASS * classes, images // 4, images // 2))
    return _sample(rows, measured, size=size, first=IMAGES_OF_A_CLASS)


def main_classes(measured: Measurements) -> Indices:
    """Return each image's class. A multi-label image gets its rarest class, or an extra index if it has none."""
    has = measured.has_class
    if not measured.label_sets:
        return has.argmax(axis=1)
    return np.where(has.any(axis=1), np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), has.shape[1])


def rank_within_key(keys: Indices) -> Indices:
    """Return, for each entry, how many earlier entries have the same key."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.intp)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks


def _sample(rows: Indices, measured: Measurements, *, size: int, first: int) -> Indices:
    """Sample about `size` rows: `first` of each reported class, largest class first, then from each class in turn."""
    assert measured.rows.pixels is not None
    order = rows[np.lexsort(measured.rows.pixels[rows].T)]
    # Take one image from every cluster before taking a second from any.
    order = order[np.argsort(rank_within_key(measured.clusters.numbers[order]), kind="stable")]
    if measured.labels is not None:
        labels = main_classes(measured)[order]
        ranks = rank_within_key(labels)
        is_first = (ranks < first) & np.isin(labels, measured.reported)
        order = order[np.lexsort((labels, -np.bincount(labels)[labels], np.where(is_first, -1, ranks)))]
    return np.sort(order[: np.clip(size, LEAST_SAMPLE, MOST_SAMPLE)])
