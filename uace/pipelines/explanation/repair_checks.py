"""What else a repair changes: each class's recall, and the model's response to every edit of the job."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uace.contract.options import Options
from uace.contract.reliance import EditResponse, RecallChange, SensitivityChange
from uace.contract.rules import TOLERANCE
from uace.edits.edit_pass import Edited
from uace.methods.base import decisions
from uace.names import place_of
from uace.pipelines.explanation.edit_results import effects_of, standard_of
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.repair_heads import Heads
from uace.pipelines.explanation.repair_targets import Target
from uace.results.classes import label_names
from uace.stats.columns import Floats
from uace.stats.estimate import EffectEstimate
from uace.stats.shares import Share
from uace.stats.worst_group import shortcut_worth

_ERROR_RATE = 0.05
# An effect or a flip rate must grow by this much to count as a new sensitivity.
LEAST_GROWTH = 0.1


def centred(logits: Floats) -> Floats:
    return logits - logits.mean(axis=1, keepdims=True) * (logits.shape[1] > 1)


def recall_changes(targets: Sequence[Target], measured: Measurements, new_logits: Floats) -> list[RecallChange]:
    """Compare each class's recall on the unedited images, whose held-out logits are `new_logits`, (N, L)."""
    labels = measured.labels
    assert labels is not None
    names = label_names(measured.class_names)
    explained = np.zeros(len(names))
    for target in targets:
        classes = labels[target.examples.images]
        worth = shortcut_worth(
            decisions(target.old_logits) == classes, classes, target.examples.has_concept, len(names)
        )
        explained = np.maximum(explained, worth)
    was_right = decisions(measured.rows.logits) == labels
    is_right = decisions(new_logits) == labels
    changes = []
    for index, name in enumerate(names):
        old = Share.among(labels == index, was_right, measured.clusters)
        new = Share.among(labels == index, is_right, measured.clusters)
        rows = np.arange(old.images)
        _, at_best = new.minus(old, rows, rows, _ERROR_RATE / len(names))
        changes.append(
            RecallChange(
                index=index,
                name=name,
                images=old.images,
                before=old.value,
                after=new.value,
                change_interval=new.minus(old, rows, rows, _ERROR_RATE),
                explained_fall=explained[index],
                blocks=at_best < -explained[index],
            )
        )
    return sorted(changes, key=lambda change: change.after - change.before)


@dataclass(frozen=True)
class _Response:
    effects: EffectEstimate
    flips: Share
    accuracy: float

    def described(self) -> EditResponse:
        sizes = np.abs(self.effects.value[:, 0])
        effect = None
        interval = None
        if not np.isnan(sizes).all():
            largest = np.nanargmax(sizes)
            effect = sizes[largest]
            margin = self.effects.margin(_ERROR_RATE)[largest, 0]
            interval = (effect - margin, effect + margin) if np.isfinite(margin) else None
        return EditResponse(effect=effect, effect_interval=interval, flip_rate=self.flips.value, accuracy=self.accuracy)


def sensitivity_changes(
    targets: Sequence[Target], measured: Measurements, heads: Heads, new_logits: Floats, options: Options
) -> list[SensitivityChange]:
    """Run every edit again on the new layer, from the features that were kept. `new_logits` is as above."""
    edits = [edited for edited in measured.edited if len(edited.rows)]
    old_logits = measured.rows.logits
    changes = []
    for edited in edits:
        rows = edited.rows
        old_before = old_logits[rows] if edited.before is None else edited.before.astype(float)
        old = _response(edited, measured, old_logits, before=old_before, after=edited.after.astype(float))
        sides = {
            side: heads.held_out_logits(features.astype(float), rows) for side, features in edited.features.items()
        }
        new = _response(
            edited, measured, new_logits, before=sides.get("before", new_logits[rows]), after=sides["after"]
        )
        has_grown = _has_grown(old, new, _ERROR_RATE / len(edits))
        is_repaired = any(target.edited is edited for target in targets)
        changes.append(
            SensitivityChange(
                name=edited.edit.name,
                images=len(rows),
                repaired=is_repaired,
                before=old.described(),
                after=new.described(),
                more_sensitive=has_grown,
                blocks=has_grown and (is_repaired or not _may_matter(edited, measured, options)),
            )
        )
    return changes


def _response(edited: Edited, measured: Measurements, unedited: Floats, *, before: Floats, after: Floats) -> _Response:
    """Measure an edit as the report's `edits` does, from one layer's logits for all N images and the n edited ones."""
    assert measured.labels is not None
    changes = np.full(unedited.shape, np.nan)
    changes[edited.rows] = centred(after.astype(float) - before)
    effects = effects_of(edited, measured, changes, centred(unedited), range(unedited.shape[1]))
    return _Response(
        effects=effects,
        flips=Share(decisions(before) != decisions(after), measured.clusters[edited.rows]),
        accuracy=float(np.mean(decisions(after) == measured.labels[edited.rows])),
    )


def _has_grown(old: _Response, new: _Response, error_rate: float) -> bool:
    """Return whether an effect is now clearly over the tolerance and larger, or clearly more answers turn wrong.

    Flips are checked too, because an edit that moves images in both directions has no effect on average.
    """
    # The effects on two classes mirror each other, and are one test.
    classes = len(new.effects.value)
    rate = error_rate / (classes if classes > 2 else 1)
    size = np.abs(new.effects.value)
    margin = new.effects.margin(rate)
    growth = size - np.abs(old.effects.value)
    least_growth = np.maximum(LEAST_GROWTH, np.hypot(margin, old.effects.margin(rate)))
    if np.any((size - margin > TOLERANCE) & (growth > least_growth)):
        return True
    rows = np.arange(new.flips.images)
    more_flips, _ = new.flips.minus(old.flips, rows, rows, error_rate)
    return more_flips > LEAST_GROWTH and new.accuracy < old.accuracy


def _may_matter(edited: Edited, measured: Measurements, options: Options) -> bool:
    """Return whether the edit may change the subject. A model that starts to use the subject reacts more to those."""
    wanted = [rule.concept for rule in options.gates if rule.expect == "relied_on" and rule.concept]
    if place_of(edited.edit.name, wanted) is not None:
        return True
    # Lighting and texture may be the subject's own, as with a red bird or a spotted cat.
    if edited.edit.part in ("subject", "lighting", "texture"):
        return True
    if standard := standard_of(edited, measured):
        return standard.hides_subject or standard.cell is not None or not standard.context
    return edited.edit.kind == "erase"
