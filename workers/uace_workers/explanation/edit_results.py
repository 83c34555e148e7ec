"""Turning the classifier's outputs on edited images into what the store keeps: see `stored_edits`."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from uace.contract.reliance import EditResult
from uace.stats.columns import Floats, blocks
from uace.stats.paired import EditEffect
from uace.stats.shares import share_interval
from uace_service.results import ImageColumns, Measured, structured
from uace_service.stored_edits import SIDES, change_position, picture_name
from uace_workers.edits.edit_pass import Edited
from uace_workers.explanation.measurements import Measurements

_NUMBERS_A_BLOCK = 1_000_000


@dataclass(frozen=True)
class EditResults:
    outlines: list[EditResult] = field(default_factory=list)
    columns: ImageColumns = field(default_factory=dict)
    pictures: dict[str, bytes] = field(default_factory=dict)


def edit_results(measured: Measurements) -> EditResults:
    found = EditResults()
    for number, edited in enumerate(measured.edited):
        before = measured.rows.logits[edited.rows] if edited.before is None else edited.before
        choices = np.full((len(measured.images), 2), -1, np.int32)
        choices[edited.rows] = np.column_stack([measured.answers(side) for side in (before, edited.after)])
        found.outlines.append(_outline(edited, choices[edited.rows], measured))
        found.columns["edit_predictions", number] = choices

        sides: dict[Measured, NDArray[np.float32] | None] = {
            "edit_change": edited.after,
            "control_change": edited.control,
        }
        effects = {}
        for kind, after in sides.items():
            if after is not None:
                changes = _changes(after - before, edited, measured)
                logits = (*measured.reported, len(measured.class_names))
                positions = [change_position(number, logit, logits[-1]) for logit in logits]
                found.columns.update(
                    {(kind, at): column[edited.rows] for at, column in zip(positions, changes, strict=True)}
                )
                effects[kind] = _effects(changes, measured)
        effect, margin = effects["edit_change"]
        control = effects["control_change"][0] if "control_change" in effects else np.full_like(effect, np.nan)
        table = {"index": np.array(measured.reported), "effect": effect, "margin": margin, "control": control}
        found.columns["edit_effects", number] = structured(table)

        for at, example in enumerate(edited.examples):
            jpegs = zip(SIDES, (example.before, example.after, example.control), strict=True)
            found.pictures.update({picture_name(number, at, side): jpeg for side, jpeg in jpegs if jpeg})
    return found


def _changes(of_edited: NDArray[np.floating], edited: Edited, measured: Measurements) -> NDArray[np.float32]:
    """Lay out the (n, L) changes as a row for each reported class and one for the mean logit, over all N images."""
    changes = np.full((len(measured.reported) + 1, len(measured.images)), np.nan, np.float32)
    changes[:-1, edited.rows] = of_edited[:, measured.reported].T
    changes[-1, edited.rows] = of_edited.mean(axis=1, dtype=np.float64)
    return changes


def _effects(changes: NDArray[np.float32], measured: Measurements) -> Floats:
    """Return each reported class's effect and the margin of its 95% interval, (2, reported)."""
    logits, found = measured.rows.logits, np.empty((2, len(measured.reported)))
    is_centred = logits.shape[1] > 1 and not measured.label_sets
    mean, mean_change = logits.mean(axis=1, keepdims=True) * is_centred, changes[-1:].astype(float) * is_centred
    for some in blocks(len(measured.reported), max(1, _NUMBERS_A_BLOCK // len(logits))):
        slopes = EditEffect.of((changes[:-1][some] - mean_change).T, logits[:, measured.reported[some]] - mean).slopes()
        found[:, some] = slopes.value[:, 0], slopes.margin(0.05)[:, 0]
    return found


def _outline(edited: Edited, choices: NDArray[np.int32], measured: Measurements) -> EditResult:
    count, flips = len(choices), int(np.sum(choices[:, 0] != choices[:, 1]))
    before = after = None
    if count and measured.labels is not None:
        before, after = np.mean(choices == measured.labels[edited.rows, None], axis=0).tolist()
    return EditResult(
        name=edited.edit.name,
        kind=edited.edit.kind,
        standard=edited.is_standard,
        images=count,
        flip_rate=flips / count if count else None,
        flip_interval=share_interval(flips, count) if count else None,
        accuracy_before=before,
        accuracy_after=after,
        materials_sha256=edited.materials.hex() or None,
        examples=[example.image for example in edited.examples],
    )
