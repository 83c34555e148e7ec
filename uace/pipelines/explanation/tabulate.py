"""Turning the methods' arrays and the measurements into what the store keeps."""

import json
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from uace.contract.methods import NonlinearMethod
from uace.contract.report import Agreement, Concept, Evidence, Fidelity
from uace.methods.base import Estimate, Probe
from uace.pipelines.explanation.measurements import Measurements
from uace.results import normal_columns
from uace.results.records import ClassColumns, ImageColumns, Measured, or_none, structured
from uace.stats import agreement
from uace.stats.columns import Floats, blocks, varies
from uace.stats.within_class import within_class_slopes

EVIDENCE_IMAGES = 5
_NUMBERS_A_TILE = 5_000_000
# The fields of an `Estimate` that are stored beside its mean and variance.
_STORED = (
    "score",
    "selected",
    "margin",
    "significant",
    "effect",
    "effect_margin",
    "p_value",
    "e_value",
    "rejection_time",
)


def _mean(values: Floats) -> float | None:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else None


def fidelity(estimate: Estimate) -> Fidelity | None:
    held_out = estimate.fidelity
    if not held_out or np.isnan(held_out.agreement):
        return None
    return Fidelity(r2=_mean(held_out.r2), agreement=held_out.agreement)


def surrogates(estimates: Mapping[str, Estimate]) -> ImageColumns:
    return {
        (method, index): np.frombuffer(fitted.to_bytes(), np.uint8)
        for method in get_args(NonlinearMethod)
        if method in estimates
        for index, fitted in estimates[method].surrogates.items()
    }


def _table(estimate: Estimate, variance: Floats | None, /, **more: Floats) -> NDArray[np.void]:
    """Gather the estimate's fields into one structured array, (L, K), except those that can be recomputed."""
    fields = {name: array for name in _STORED if (array := getattr(estimate, name)) is not None}
    return structured({**normal_columns.leave_out(fields, estimate.mean, variance), **more})


def reliance(measured: Measurements, probe: Probe) -> dict[str, Floats]:
    """Return `reliance` and `reliance_margin`, the within-class slopes, (L, K) each, or {} without labels."""
    if measured.labels is None:
        return {}
    value, margin = np.full((2, len(measured.class_names), len(measured.concepts)), np.nan)
    column_of = {position: column for column, position in enumerate(measured.annotated)}
    step = max(1, _NUMBERS_A_TILE // len(probe))
    for some in blocks(len(measured.concepts), step):
        values = probe.similarities[:, some].copy()
        positions = range(len(measured.concepts))[some]
        are_noisy = np.array([position not in column_of for position in positions])
        for at, position in enumerate(positions):
            if measured.rows.annotations is not None and position in column_of:
                values[:, at] = measured.rows.annotations[:, column_of[position]]
        for classes in (measured.reported[rows] for rows in blocks(len(measured.reported), step)):
            targets = probe.targets[:, classes]
            slopes = within_class_slopes(values, targets, measured.labels, measured.clusters, are_noisy=are_noisy)
            value[classes, some] = slopes.value
            margin[classes, some] = slopes.margin(0.05)
    return {"reliance": value, "reliance_margin": margin}


def class_columns(
    method: str, estimate: Estimate, indices: Sequence[int], within_class: Mapping[str, Floats]
) -> list[ClassColumns]:
    # A row of a C-contiguous array can be pickled and written without a copy.
    mean = np.ascontiguousarray(estimate.mean)
    variance = group_table = None
    if estimate.variance is not None:
        variance = np.ascontiguousarray(np.where(estimate.explained[:, None], estimate.variance, np.nan))
    table = _table(estimate, variance, **within_class)
    if estimate.groups and (joint := estimate.groups.estimate).variance is not None:
        group_table = _table(joint, joint.variance, mean=joint.mean, variance=joint.variance)
    return [
        ClassColumns(
            method=method,
            class_index=index,
            r2=or_none(estimate.fidelity.r2[index]) if estimate.fidelity else None,
            explained=bool(estimate.explained[index]),
            hyperparameters={name: or_none(values[index]) for name, values in estimate.hyperparameters.items()},
            mean=mean[index],
            variance=variance[index] if variance is not None and estimate.explained[index] else None,
            kept_columns=table[index],
            kept_groups=None if group_table is None else group_table[index],
        )
        for index in indices
    ]


def concepts(names: Sequence[str], probe: Probe, noise: Floats, aucs: Floats, images: Sequence[str]) -> list[Concept]:
    evidence = (
        entry for some in blocks(len(names), 64) for entry in _evidence(probe.similarities[:, some].T.copy(), images)
    )
    alignments = probe.independent.noisy.alignment
    columns = zip(names, alignments.tolist(), noise.tolist(), aucs.tolist(), evidence, strict=True)
    return [
        Concept(name=name, alignment=alignment, noise=epsilon, auc=or_none(seen), evidence=shown)
        for name, alignment, epsilon, seen, shown in columns
    ]


def _evidence(values: Floats, images: Sequence[str]) -> list[Evidence]:
    """Choose each concept's example images, given its values for all images as a row of `values`, (K, N).

    `most` come from the upper half of the row's range, `least` from its lower half and `ambiguous` from its middle.
    """
    width = np.where(varies(values.T), np.ptp(values, axis=1), np.nan)
    place = 2 * (values - values.min(axis=1, keepdims=True)) / width[:, None] - 1
    last = min(EVIDENCE_IMAGES, values.shape[1]) - 1

    def first(key: Floats, below: float) -> list[list[str]]:
        concepts, rows = np.nonzero((key < below) & (key <= np.partition(key, last)[:, [last]]))
        ranked = rows[np.lexsort((key[concepts, rows], concepts))]
        ends = np.searchsorted(concepts, np.arange(len(key) + 1)).tolist()
        return [[images[row] for row in ranked[start:end][:EVIDENCE_IMAGES].tolist()] for start, end in pairwise(ends)]

    lists = zip(first(-place, 0), first(place, 0), first(np.abs(place), 0.5), strict=True)
    return [Evidence(most=most, least=least, ambiguous=ambiguous) for most, least, ambiguous in lists]


def image_columns(measured: Measurements) -> ImageColumns:
    """Split the measurements into the columns that are stored, in float32, which is what networks give."""
    rows = measured.rows
    logits = rows.logits.astype(np.float32)
    columns: ImageColumns = {
        ("images", 0): np.frombuffer(json.dumps(measured.images).encode(), np.uint8),
        ("mean_logit", 0): logits.mean(axis=1, dtype=np.float64),
        ("cluster", 0): measured.clusters.numbers.astype(np.int32),
    }
    if rows.pixels is not None:
        columns["pixels", 0] = rows.pixels
    if measured.labels is not None:
        columns["label", 0] = measured.labels.astype(np.int32)
    if measured.labels is not None or measured.searched or measured.label_sets:
        columns["prediction", 0] = measured.answers(rows.logits).astype(np.int32)
    columns |= {("look_alikes", at): groups.astype(np.int32) for at, groups in measured.look_alikes.items()}
    kinds: list[tuple[Measured, Sequence[int], NDArray[Any] | None]] = [
        ("logit", range(logits.shape[1]), logits),
        ("similarity", range(len(measured.concepts)), rows.similarities),
        ("annotation", measured.annotated, rows.annotations),
        ("tag", range(len(measured.searched.tags) if measured.searched else 0), measured.tag_scores),
    ]
    for kind, positions, array in kinds:
        if array is not None:
            by_column = array.T.astype(np.float32, order="C")
            columns |= {(kind, position): column for position, column in zip(positions, by_column, strict=True)}
    return columns


def agreements(estimates: Mapping[str, Estimate], indices: Sequence[int]) -> list[Agreement]:
    """Return how far each pair of methods agrees, averaged over the reported classes that both explain."""
    pairs = []
    for (name, one), (other_name, other) in combinations(estimates.items(), 2):
        shared = [index for index in indices if one.explained[index] and other.explained[index]]
        scores = one.score[shared], other.score[shared]
        pair = Agreement(
            methods=(name, other_name),
            classes=len(shared),
            rank_distance=_mean(agreement.rank_distance(*scores)),
            kendall_tau=_mean(agreement.kendall_tau(*scores)),
            top_10_overlap=_mean(agreement.top_overlap(*scores)),
        )
        pairs.append(pair)
    return pairs
