"""The stage of a job with `repair`: refit the last layer, and measure out of sample whether that helps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from uace.contract.options import Options
from uace.contract.reliance import HeadQuality, Repair, RepairedConcept, SensitivityChange
from uace.methods.base import decisions
from uace.networks.classifiers.head_keys import HeadKeys
from uace.pipelines.explanation.measurements import Measurements
from uace.pipelines.explanation.repair_checks import centred, recall_changes, sensitivity_changes
from uace.pipelines.explanation.repair_heads import fit_heads
from uace.pipelines.explanation.repair_summary import summary
from uace.pipelines.explanation.repair_targets import Target, check_repairable, find_targets
from uace.results.classes import label_names
from uace.running.stages import Stages
from uace.stats.columns import Floats, Indices
from uace.stats.within_class import within_class_slopes
from uace.stats.worst_group import gain_interval, worst_group

__all__ = ["Repaired", "check_repairable", "repair"]


@dataclass(frozen=True)
class Repaired:
    report: Repair
    file: bytes


def repair(measured: Measurements, options: Options, stages: Stages) -> Repaired | None:
    if not options.repair or measured.labels is None:
        return None
    keys = measured.model.card.head_keys if measured.model else HeadKeys()
    targets = find_targets(measured, options.repair.concepts)
    heads = fit_heads(targets, measured, options.seed, stages, has_bias=bool(keys.bias))
    weight, bias = heads.whole
    tensors = {keys.weight: weight.reshape(keys.shape or weight.shape)}
    if keys.bias:
        tensors[keys.bias] = bias

    unedited = heads.held_out_logits(measured.rows.features, np.arange(len(measured.images)))
    new_logits = [heads.held_out_logits(target.examples.features, target.examples.images) for target in targets]
    classes = recall_changes(targets, measured, unedited)
    edits = sensitivity_changes(targets, measured, heads, unedited, options)
    concepts = [
        _concept(target, measured, edits, unedited=unedited, logits=logits)
        for target, logits in zip(targets, new_logits, strict=True)
    ]
    interval = _gain(targets, new_logits, measured, options.seed)
    empty_groups = [name for target in targets for name in _empty_groups(target, measured)]
    is_blocked = any(change.blocks for change in classes) or any(change.blocks for change in edits)
    report = Repair(
        concept=targets[0].name if len(targets) == 1 else [target.name for target in targets],
        basis="edit" if any(target.edited for target in targets) else "within_class",
        before=_worst([concept.before for concept in concepts]),
        after=_worst([concept.after for concept in concepts]),
        gain_interval=interval,
        helps=interval[0] > 0 and not empty_groups and not is_blocked,
        summary="",
        keys=list(tensors),
        concepts=concepts,
        classes=classes,
        edits=edits,
    )
    report.summary = summary(report, empty_groups)
    packed = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    return Repaired(report, safetensors.numpy.save(packed))


def _groups(target: Target, measured: Measurements) -> Indices:
    """Return each example's group: twice its class, plus 1 if it has the concept."""
    assert measured.labels is not None
    return 2 * measured.labels[target.examples.images] + target.examples.has_concept


def _group_name(group: int, target: Target, measured: Measurements) -> str:
    if target.is_swap:
        sides = ("swapped with the same class in", "swapped with another class in")
    elif target.edited:
        sides = ("before the edit", "after the edit")
    else:
        sides = ("without", "with")
    return f"{label_names(measured.class_names)[group // 2]!r} {sides[group % 2]} {target.name!r}"


def _empty_groups(target: Target, measured: Measurements) -> list[str]:
    empty = np.setdiff1d(np.arange(2 * len(label_names(measured.class_names))), _groups(target, measured))
    return [_group_name(group, target, measured) for group in empty.tolist()]


def _gain(
    targets: Sequence[Target], new_logits: Sequence[Floats], measured: Measurements, seed: int
) -> tuple[float, float]:
    """Return a 95% interval of the gain in the accuracy of the worst of all targets' groups."""
    assert measured.labels is not None
    images = np.concatenate([target.examples.images for target in targets])
    each = 2 * len(label_names(measured.class_names))
    groups = np.concatenate([at * each + _groups(target, measured) for at, target in enumerate(targets)])
    old = np.concatenate([decisions(target.old_logits) for target in targets]) == measured.labels[images]
    new = np.concatenate([decisions(logits) for logits in new_logits]) == measured.labels[images]
    return gain_interval(old, new, groups, measured.clusters[images], np.random.default_rng(seed))


def _concept(
    target: Target, measured: Measurements, edits: Sequence[SensitivityChange], *, unedited: Floats, logits: Floats
) -> RepairedConcept:
    """Compare the layers on one target, given the new one's logits for the unedited images and for its examples."""
    if target.edited:
        change = next(change for change in edits if change.name == target.edited.edit.name)
        old_reliance = change.before.effect
        new_reliance = change.after.effect
    else:
        old_reliance = _reliance_within_class(target, measured, target.old_logits)
        new_reliance = _reliance_within_class(target, measured, logits)
    return RepairedConcept(
        name=target.name,
        basis="edit" if target.edited else "within_class",
        before=_quality(target, measured, old_reliance, unedited=measured.rows.logits, logits=target.old_logits),
        after=_quality(target, measured, new_reliance, unedited=unedited, logits=logits),
    )


def _reliance_within_class(target: Target, measured: Measurements, logits: Floats) -> float | None:
    assert measured.labels is not None
    present = target.examples.has_concept[:, None].astype(float)
    slopes = within_class_slopes(present, centred(logits), measured.labels[target.examples.images]).value
    return None if np.isnan(slopes).all() else float(np.nanmax(np.abs(slopes)))


def _quality(
    target: Target, measured: Measurements, reliance: float | None, *, unedited: Floats, logits: Floats
) -> HeadQuality:
    groups = _groups(target, measured)
    group, accuracy = worst_group(decisions(logits) == groups // 2, groups)
    return HeadQuality(
        accuracy=np.mean(decisions(unedited) == measured.labels),
        worst_group_accuracy=accuracy,
        worst_group=_group_name(group, target, measured),
        reliance=reliance,
    )


def _worst(qualities: Sequence[HeadQuality]) -> HeadQuality:
    """Return the worst group and the largest reliance over all concepts."""
    reliance = max((quality.reliance for quality in qualities if quality.reliance is not None), default=None)
    return min(qualities, key=lambda quality: quality.worst_group_accuracy).model_copy(update={"reliance": reliance})
