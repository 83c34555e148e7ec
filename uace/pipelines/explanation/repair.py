"""The stage of a job with `repair`: refit the last layer, and measure out of sample whether that helps."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from uace.contract.decisions import Basis
from uace.contract.options import Options
from uace.contract.reliance import HeadQuality, Repair
from uace.contract.rules import TOLERANCE
from uace.edits.edit_pass import Edited
from uace.errors import UaceError, quote_some
from uace.methods.base import FOLDS, decisions
from uace.names import place_of
from uace.networks.classifiers.head_keys import HeadKeys
from uace.pipelines.explanation.measurements import Measurements
from uace.results.classes import label_names
from uace.running.stages import Stages
from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, Indices
from uace.stats.edit_effect import edit_effects
from uace.stats.separation import present_by_annotation
from uace.stats.within_class import within_class_slopes
from uace.stats.worst_group import gain_interval, worst_group

if TYPE_CHECKING:
    from uace.methods.repair import Examples


@dataclass(frozen=True)
class Repaired:
    report: Repair
    file: bytes


def _refuse(problem: str) -> UaceError:
    return UaceError("cannot_repair", f"A repair needs {problem}", "options")


def check_repairable(measured: Measurements, options: Options) -> None:
    """Raise now, before the edits run, if it is already clear that the repair is impossible."""
    if not options.repair:
        return
    if measured.label_sets:
        raise _refuse("a model with one label an image, and this one is multi-label.")
    if measured.labels is None:
        raise _refuse("labels. Send `labels`, or put the images in folders named after their classes.")
    _check_classes(np.arange(len(measured.images)), measured, "independent images")


def _check_classes(rows: Indices, measured: Measurements, what: str) -> None:
    assert measured.labels is not None
    names = label_names(measured.class_names)
    counts = measured.clusters[rows].count_among(measured.labels[rows, None] == np.arange(len(names)))
    if scarce := [names[at] for at in np.flatnonzero(counts < FOLDS)]:
        raise _refuse(f"{FOLDS} {what} of every class of the model, and better 50. Add some of {quote_some(scarce)}.")


def _edited_examples(measured: Measurements, edited: Edited) -> tuple["Examples", Floats]:
    """Return a repair's training examples from an edit, and their logits.

    They are the images before and after the edit, and those left unchanged because they already look edited, which can
    be most of the class with the shortcut. For `background` the unchanged images are left out, since there it only
    means that the mask is useless.
    """
    from uace.methods.repair import Examples

    rows, pairs = measured.rows, edited.rows
    assert measured.labels is not None
    _check_classes(pairs, measured, "independent images that the edit changes")
    already = np.empty(0, np.intp) if edited.edit.kind == "background" else edited.unchanged
    features = [edited.features.get("before", rows.features[pairs]), edited.features["after"], rows.features[already]]
    logits = [rows.logits[pairs] if edited.before is None else edited.before, edited.after, rows.logits[already]]
    images = np.concatenate([pairs, pairs, already])
    at = np.arange(len(images))
    examples = Examples(np.vstack(features, dtype=float), images, at >= len(pairs), at < 2 * len(pairs))
    return examples, np.vstack(logits, dtype=float)


def _examples(measured: Measurements, concept: str) -> tuple["Examples", Floats]:
    """Return the examples to refit the last layer on, and the original last layer's logits for each."""
    from uace.methods.repair import Examples

    rows = measured.rows
    if (edit := place_of(concept, [edited.edit.name for edited in measured.edited])) is not None:
        return _edited_examples(measured, measured.edited[edit])
    position = place_of(concept, measured.concepts)
    tags = measured.searched.tags if measured.searched else []
    tag = place_of(concept, [entry.name for entry in tags])
    if rows.annotations is not None and position in measured.annotated:
        present = present_by_annotation(rows.annotations[:, measured.annotated.index(position)])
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


def _folds(clusters: Clusters, labels: Indices, paired: Indices, seed: int) -> Indices:
    """Return each image's fold, (N,). A class's clusters are dealt out in turn, those with `paired` rows first."""
    has_pair = clusters.sums(np.isin(np.arange(len(labels)), paired)) > 0
    # A cluster with several classes counts as the rarest of them.
    by_rarity = np.lexsort((np.bincount(labels)[labels], clusters.numbers))
    classes = labels[by_rarity[clusters.starts]]
    shuffled = np.random.default_rng(seed).permutation(clusters.count)
    folds = np.empty(clusters.count, np.intp)
    folds[np.lexsort((shuffled, classes, ~has_pair))] = np.arange(clusters.count) % FOLDS
    return folds[clusters.numbers]


def repair(measured: Measurements, options: Options, stages: Stages) -> Repaired | None:
    if not options.repair or (labels := measured.labels) is None:
        return None
    from uace.methods.repair import refit  # scikit-learn takes a second to import.

    concept, logits = options.repair.concepts[0], measured.rows.logits
    keys = measured.model.card.head_keys if measured.model else HeadKeys()
    examples, old_logits = _examples(measured, concept)
    folds = _folds(measured.clusters, labels, examples.images[examples.in_pair], options.seed)
    if any(np.ptp(folds[examples.images][labels[examples.images] == label]) == 0 for label in np.unique(labels)):
        raise _refuse("more clusters of its rarest classes, so that each can be held out. Add images of them.")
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
    clusters = measured.clusters[examples.images]
    interval = gain_interval(old_right, new_right, groups, clusters, np.random.default_rng(options.seed))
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
    """Measure a last layer's accuracy and reliance from its logits for the unedited images and for `examples`."""
    assert measured.labels is not None
    classes = measured.labels[examples.images]
    group, accuracy = worst_group(decisions(logits) == classes, 2 * classes + examples.has_concept)
    sides = ("before the edit", "after the edit") if examples.are_pairs else ("without", "with")

    def centred(values: Floats) -> Floats:
        return values - values.mean(axis=1, keepdims=True) * (values.shape[1] > 1)

    if examples.are_pairs:
        before, after = np.split(centred(logits[examples.in_pair]), 2)
        changes = np.full_like(unedited, np.nan)
        changes[examples.images[: len(before)]] = after - before
        reliance = edit_effects(changes, centred(unedited)).value
    else:
        reliance = within_class_slopes(examples.has_concept[:, None].astype(float), centred(logits), classes).value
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
