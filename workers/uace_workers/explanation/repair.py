"""The stage of a job with `repair`: refit the last layer, and measure out of sample whether that helps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from uace.contract.decisions import Basis
from uace.contract.options import Options
from uace.contract.reliance import HeadQuality, Repair
from uace.contract.rules import TOLERANCE
from uace.errors import UaceError, quote_some
from uace.methods.base import FOLDS, decisions
from uace.names import place_of
from uace.stats.columns import Floats, Indices
from uace.stats.paired import EditEffect
from uace.stats.within_class import Reliance
from uace.stats.worst_group import gain_interval, worst_group
from uace_service.classes import label_names
from uace_workers.classifiers.head_keys import HeadKeys
from uace_workers.edits.edit_pass import Edited
from uace_workers.explanation.measurements import Measurements
from uace_workers.stages import Stages

if TYPE_CHECKING:
    from uace.methods.repair import Examples


@dataclass(frozen=True)
class Repaired:
    report: Repair
    file: bytes


def _refuse(problem: str) -> UaceError:
    return UaceError("cannot_repair", f"A repair needs {problem}", "options")


def check_repairable(measured: Measurements, options: Options) -> None:
    """Raise what can be known before the edits run."""
    if not options.repair:
        return
    if measured.label_sets:
        raise _refuse("a model with one label an image, and this one is multi-label.")
    if measured.labels is None:
        raise _refuse("labels. Send `labels`, or put the images in folders named after their classes.")
    _check_classes(measured.labels, measured, "images")


def _check_classes(labels: Indices, measured: Measurements, what: str) -> None:
    names = label_names(measured.class_names)
    if scarce := [names[at] for at in np.flatnonzero(np.bincount(labels, minlength=len(names)) < FOLDS)]:
        raise _refuse(f"{FOLDS} {what} of every class of the model, and better 50. Add some of {quote_some(scarce)}.")


def _edited_examples(measured: Measurements, edited: Edited) -> tuple["Examples", Floats]:
    """Both sides of each pair, and the images that are already as the edit would leave them.

    Those can be most of the class that a shortcut goes with. An unchanged background only means a useless mask.
    """
    from uace.methods.repair import Examples

    rows, pairs = measured.rows, edited.rows
    assert measured.labels is not None
    _check_classes(measured.labels[pairs], measured, "images that the edit changes")
    already = np.empty(0, np.intp) if edited.edit.kind == "background" else edited.unchanged
    features = [edited.features.get("before", rows.features[pairs]), edited.features["after"], rows.features[already]]
    logits = [rows.logits[pairs] if edited.before is None else edited.before, edited.after, rows.logits[already]]
    images = np.concatenate([pairs, pairs, already])
    at = np.arange(len(images))
    examples = Examples(np.vstack(features, dtype=float), images, at >= len(pairs), at < 2 * len(pairs))
    return examples, np.vstack(logits, dtype=float)


def _examples(measured: Measurements, concept: str) -> tuple["Examples", Floats]:
    """Return what to fit on, and the logits that the model's own last layer gives to each row."""
    from uace.methods.repair import Examples

    rows = measured.rows
    if (edit := place_of(concept, [edited.edit.name for edited in measured.edited])) is not None:
        return _edited_examples(measured, measured.edited[edit])
    position, tags = place_of(concept, measured.concepts), measured.searched.tags if measured.searched else []
    tag = place_of(concept, [entry.name for entry in tags])
    if rows.annotations is not None and position in measured.annotated:
        present = rows.annotations[:, measured.annotated.index(position)] >= 0.5
    elif (
        tag is not None
        and measured.tag_scores is not None
        and (tags[tag].is_seen or (tags[tag].sides and measured.tag_scores[:, tag].any()))
    ):
        present = measured.tag_scores[:, tag] > 0
    else:
        unseen = "" if tag is None else " Discovery does not see it in these images."
        raise _refuse(f"annotations of {concept!r}, or an edit of that name.{unseen}")
    return Examples(rows.features, np.arange(len(present)), present, np.zeros_like(present)), rows.logits


def repair(measured: Measurements, options: Options, stages: Stages) -> Repaired | None:
    if not options.repair or (labels := measured.labels) is None:
        return None
    from uace.methods.repair import refit  # scikit-learn takes a second to import.

    concept, logits = options.repair.concept, measured.rows.logits
    keys = measured.model.card.head_keys if measured.model else HeadKeys()
    examples, old_logits = _examples(measured, concept)
    paired = examples.images[examples.in_pair]

    # Each class's images are dealt out to the folds in turn, those with a pair first.
    shuffled = np.random.default_rng(options.seed).permutation(len(labels))
    folds = np.empty(len(labels), np.intp)
    folds[np.lexsort((shuffled, labels, ~np.isin(np.arange(len(labels)), paired)))] = np.arange(len(labels)) % FOLDS
    unedited, new_logits = np.empty_like(logits), np.empty_like(old_logits)
    for fold in range(FOLDS):
        stages("repairing", fold, FOLDS + 1)
        weight, bias = refit(examples.take(folds != fold), labels, logits.shape[1], has_bias=bool(keys.bias))
        images, rows = folds == fold, folds[examples.images] == fold
        unedited[images] = measured.rows.features[images] @ weight.T + bias
        new_logits[rows] = examples.features[rows] @ weight.T + bias
    weight, bias = refit(examples, labels, logits.shape[1], has_bias=bool(keys.bias))
    tensors = {keys.weight: weight.reshape(keys.shape or weight.shape)} | ({keys.bias: bias} if keys.bias else {})

    groups = 2 * labels[examples.images] + examples.has_concept
    old_right, new_right = (decisions(found) == labels[examples.images] for found in (old_logits, new_logits))
    interval = gain_interval(old_right, new_right, groups, examples.images, np.random.default_rng(options.seed))
    before = _quality(measured, examples, concept, logits, old_logits)
    after = _quality(measured, examples, concept, unedited, new_logits)
    basis: Basis = "edit" if examples.are_pairs else "within_class"
    empty = 2 * len(label_names(measured.class_names)) - len(np.unique(groups))
    helps = interval[0] > 0 and not empty
    report = Repair(
        concept=concept,
        basis=basis,
        before=before,
        after=after,
        gain_interval=interval,
        helps=helps,
        summary=_summary(concept, before, after, empty, basis, helps=helps),
        keys=list(tensors),
    )
    packed = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    return Repaired(report, safetensors.numpy.save(packed))


def _quality(
    measured: Measurements, examples: "Examples", concept: str, unedited: Floats, logits: Floats
) -> HeadQuality:
    """Judge a last layer by its logits for the unedited images, (N, L), and for the examples' rows, (R, L)."""
    assert measured.labels is not None
    classes = measured.labels[examples.images]
    group, accuracy = worst_group(decisions(logits) == classes, 2 * classes + examples.has_concept)
    sides = ("before the edit", "after the edit") if examples.are_pairs else ("without", "with")

    def centred(values: Floats) -> Floats:
        return values - values.mean(axis=1, keepdims=True) * (values.shape[1] > 1)

    if examples.are_pairs:
        (before, after), changes = np.split(centred(logits[examples.in_pair]), 2), np.full_like(unedited, np.nan)
        changes[examples.images[: len(before)]] = after - before
        reliance = EditEffect.of(changes, centred(unedited)).value
    else:
        reliance = Reliance.of(examples.has_concept[:, None].astype(float), centred(logits), classes).value
    return HeadQuality(
        accuracy=np.mean(decisions(unedited) == measured.labels),
        worst_group_accuracy=accuracy,
        worst_group=f"{label_names(measured.class_names)[group // 2]!r} {sides[group % 2]} {concept!r}",
        reliance=None if np.isnan(reliance).all() else np.nanmax(np.abs(reliance)),
    )


def _summary(concept: str, before: HeadQuality, after: HeadQuality, empty: int, basis: Basis, *, helps: bool) -> str:
    verdict = "helps" if helps else "is not shown to help"
    sentences = [
        f"The repair for {concept!r} {verdict}. On images that it was not fitted on, the worst group's accuracy goes "
        f"from {before.worst_group_accuracy:.0%} to {after.worst_group_accuracy:.0%}, and overall accuracy from "
        f"{before.accuracy:.0%} to {after.accuracy:.0%}."
    ]
    if before.reliance is not None and after.reliance is not None:
        remains = ", which is still over the default tolerance" if after.reliance > TOLERANCE else ""
        sentences.append(f"Reliance goes from {before.reliance:.2f} to {after.reliance:.2f}{remains}.")
    if empty:
        sentences.append(f"The probe set has no image of {empty:,} of the groups, each a class with it or without.")
    if basis == "within_class" and (not helps or (after.reliance or 0) > TOLERANCE):
        sentences.append("An edit of that name would give pairs to fit on, which usually does better.")
    return " ".join(sentences)
