"""An audit's tags from metadata, such as `site=A`. They are read from the user's tables, never from the pixels."""

import numpy as np

from uace.inputs.categories import ONE_VALUE, Column, reasons
from uace.inputs.metadata import Metadata
from uace.pipelines.explanation.measurements import Measurements
from uace.results.records import METADATA, ImageTag
from uace.stats.columns import Flags, Floats

MOST_COLUMNS = 20
# A column gives a class away if knowing its value removes this share of the mistakes in guessing that class.
_GIVES_AWAY = 0.8


def metadata_tags(metadata: Metadata, measured: Measurements) -> tuple[list[tuple[ImageTag, Floats]], list[str]]:
    """Return a tag and its scores for each value of each column, and sentences about what was left out."""
    kept: list[tuple[Column, Floats]] = []
    # A multi-label model's labels may be a column for each class.
    labels = {name.casefold() for name in measured.class_names if measured.label_sets}
    left_out = {name: why for name, why in metadata.left_out.items() if name.casefold() not in labels}
    for column in metadata.columns:
        if column.name.casefold() in labels:
            continue
        if len(kept) == MOST_COLUMNS:
            left_out[column.name] = f"only the first {MOST_COLUMNS} columns are used"
            continue
        has_value = column.for_images(measured.images)
        if np.count_nonzero((has_value == 1).any(axis=0)) < 2:
            left_out[column.name] = ONE_VALUE
        elif column.is_named_like_a_label(measured.class_names) and _gives_a_class(has_value, measured.has_class):
            left_out[column.name] = "a copy of the label"
        else:
            kept.append((column, has_value))
    tags = [
        (
            ImageTag(name=name, facet=METADATA, context=True, definition=METADATA, is_seen=True, column=column.name),
            scores - 0.5,
        )
        for column, has_value in kept
        for name, scores in zip(column.concepts, has_value.T, strict=True)
    ]
    gaps = [f"A table could not be used as metadata. {fault}" for fault in metadata.faults]
    if left_out:
        gaps.append(f"These columns were not made into concepts: {reasons(left_out)}.")
    return tags, gaps


def _gives_a_class(has_value: Floats, has_class: Flags) -> bool:
    """Return whether the values, (N, V), nearly determine one of the classes, (N, L): Goodman and Kruskal's lambda."""
    marks = np.nan_to_num(has_value)
    own = marks.T @ has_class
    rest = marks.sum(axis=0)[:, None] - own
    blind = np.minimum(own.sum(axis=0), rest.sum(axis=0))
    informed = np.minimum(own, rest).sum(axis=0)
    return bool(np.any((blind > 0) & (informed <= (1 - _GIVES_AWAY) * blind)))
