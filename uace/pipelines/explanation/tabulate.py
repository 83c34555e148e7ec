"""Turning the methods' arrays and the measurements into what the store keeps."""

import json
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from uace.contract.methods import NonlinearMethod
from uace.contract.report import Agreement, Concept, DecoyLevels, Evidence, Fidelity
from uace.methods.base import Estimate, Probe
from uace.methods.decoys import DecoyTest
from uace.pipelines.explanation.measurements import Measurements
from uace.results import normal_columns
from uace.results.records import ClassColumns, ImageColumns, Measured, or_none, structured
from uace.stats import agreement
from uace.stats.columns import Floats, blocks, varies

EVIDENCE_IMAGES = 5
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


def class_columns(
    method: str, estimate: Estimate, measured: Measurements, of_any_method: Mapping[str, NDArray[Any]]
) -> list[ClassColumns]:
    """Split an estimate by reported class. `of_any_method` has more (L, K) fields to store, such as `reliance`."""
    # A row of a C-contiguous array can be pickled and written without a copy.
    mean = np.ascontiguousarray(estimate.mean)
    variance = None
    if estimate.variance is not None:
        variance = np.ascontiguousarray(np.where(estimate.explained[:, None], estimate.variance, np.nan))
    fields = {name: array for name in _STORED if (array := getattr(estimate, name)) is not None}
    table = structured({**normal_columns.leave_out(fields, mean, variance), **of_any_method})
    drivers = estimate.drivers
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
            drivers=None if drivers is None else [found.named(measured.concepts) for found in drivers[index]],
        )
        for index in measured.reported
    ]


def decoy_levels(test: DecoyTest | None, indices: Sequence[int]) -> dict[int, DecoyLevels]:
    if not test:
        return {}
    return {at: DecoyLevels(effect=test.effect_level[at], reliance=or_none(test.reliance_level[at])) for at in indices}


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
