"""Turning the classifier's outputs on edited images into what the store keeps: see `stored_edits`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from uace.contract.reliance import EditResult
from uace.edits.edit_pass import Edited
from uace.pipelines.explanation.measurements import Measurements
from uace.results.records import ImageColumns, Measured, StandardEdit, structured
from uace.results.stored_edits import SIDES, change_position, is_by_class, mask_picture_name, picture_name
from uace.stats.columns import Floats, Indices, blocks
from uace.stats.edit_effect import class_contrasts, edit_effects
from uace.stats.estimate import EffectEstimate
from uace.stats.shares import Share

_NUMBERS_A_BLOCK = 1_000_000


@dataclass(frozen=True)
class EditResults:
    outlines: list[EditResult] = field(default_factory=list)
    columns: ImageColumns = field(default_factory=dict)
    pictures: dict[str, bytes] = field(default_factory=dict)


def edit_results(measured: Measurements) -> EditResults:
    found = EditResults(pictures={mask_picture_name(at): jpeg for at, jpeg in enumerate(measured.mask_pictures)})
    for number, edited in enumerate(measured.edited):
        before = measured.rows.logits[edited.rows] if edited.before is None else edited.before
        choices = np.full((len(measured.images), 2), -1, np.int32)
        choices[edited.rows] = np.column_stack([measured.answers(side) for side in (before, edited.after)])
        found.outlines.append(_outline(edited, choices[edited.rows], measured))
        found.columns["edit_predictions", number] = choices
        if (donors := _donors(edited, measured)) is not None:
            found.columns["edit_donors", number] = donors.astype(np.int32)

        effect, margin = _store_changes("edit_change", number, edited.after - before, measured, found.columns)
        control = np.full_like(effect, np.nan)
        if edited.control is not None:
            control, _ = _store_changes("control_change", number, edited.control - before, measured, found.columns)
        table = {"index": np.array(measured.reported), "effect": effect, "margin": margin, "control": control}
        found.columns["edit_effects", number] = structured(table)

        for at, example in enumerate(edited.examples):
            jpegs = zip(SIDES, (example.before, example.after, example.control), strict=True)
            found.pictures.update({picture_name(number, at, side): jpeg for side, jpeg in jpegs if jpeg})
    return found


def _store_changes(
    kind: Measured, number: int, of_edited: NDArray[np.floating], measured: Measurements, columns: ImageColumns
) -> Floats:
    """Add the logit changes of the n edited images, (n, L), to `columns`. Return their effects and margins."""
    rows = measured.edited[number].rows
    logits = len(measured.class_names)
    # A row for each reported class and one for the mean logit, over all N images.
    changes = np.full((len(measured.reported) + 1, len(measured.images)), np.nan, np.float32)
    changes[:-1, rows] = of_edited[:, measured.reported].T
    changes[-1, rows] = of_edited.mean(axis=1, dtype=np.float64)
    for logit, column in zip((*measured.reported, logits), changes, strict=True):
        columns[kind, change_position(number, logit, logits)] = column[rows]
    return _effects(changes, measured.edited[number], measured)


def _donors(edited: Edited, measured: Measurements) -> Indices | None:
    if edited.donors is None:
        return None
    donors = np.full((len(measured.images), 2), -1)
    donors[edited.rows] = edited.donors
    return donors


def standard_of(edited: Edited, measured: Measurements) -> StandardEdit | None:
    return measured.searched.edits[edited.edit.name] if edited.is_standard and measured.searched else None


def effects_of(
    edited: Edited, measured: Measurements, changes: Floats, targets: Floats, logits: Sequence[int]
) -> EffectEstimate:
    """Return the edit's effects on the targets of these `logits`, from their `changes`. Both arrays are (N, logits)."""
    standard = standard_of(edited, measured)
    if not is_by_class(edited.edit, standard, has_labels=measured.labels is not None):
        return edit_effects(changes, targets, measured.clusters)
    has_class = measured.has_class[:, [1] if len(measured.class_names) == 1 else logits]
    return class_contrasts(changes, has_class, targets, measured.clusters, _donors(edited, measured))


def _effects(changes: NDArray[np.float32], edited: Edited, measured: Measurements) -> Floats:
    """Return each reported class's effect and the margin of its 95% interval, (2, reported)."""
    logits = measured.rows.logits
    found = np.empty((2, len(measured.reported)))
    is_centred = logits.shape[1] > 1 and not measured.label_sets
    mean = logits.mean(axis=1, keepdims=True) * is_centred
    mean_change = changes[-1:].astype(float) * is_centred
    for some in blocks(len(measured.reported), max(1, _NUMBERS_A_BLOCK // len(logits))):
        targets = logits[:, measured.reported[some]] - mean
        slopes = effects_of(edited, measured, (changes[:-1][some] - mean_change).T, targets, measured.reported[some])
        found[:, some] = slopes.value[:, 0], slopes.margin(0.05)[:, 0]
    return found


def _outline(edited: Edited, choices: NDArray[np.int32], measured: Measurements) -> EditResult:
    count = len(choices)
    flips = Share(choices[:, 0] != choices[:, 1], measured.clusters[edited.rows])
    before = after = None
    if count and measured.labels is not None:
        before, after = np.mean(choices == measured.labels[edited.rows, None], axis=0).tolist()
    return EditResult(
        name=edited.edit.name,
        kind=edited.edit.kind,
        standard=edited.is_standard,
        images=count,
        flip_rate=flips.value if count else None,
        flip_interval=flips.interval() if count else None,
        accuracy_before=before,
        accuracy_after=after,
        materials_sha256=edited.materials.hex() or None,
        examples=[example.image for example in edited.examples],
    )
