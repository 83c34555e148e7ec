"""From methods' arrays to what the store keeps."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from service.results import ClassColumns, or_none
from uace.contract.report import Agreement, Concept, Evidence, Fidelity
from workers.methods import agreement
from workers.methods.base import Estimate, Probe
from workers.methods.ridge import Floats, varies

EVIDENCE_IMAGES = 5


def _mean(values: Floats) -> float | None:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else None


def fidelity(estimate: Estimate) -> Fidelity | None:
    held_out = estimate.fidelity
    return Fidelity(r2=_mean(held_out.r2), agreement=held_out.agreement) if held_out else None


def _table(fields: Mapping[str, NDArray[Any]]) -> NDArray[np.void]:
    table = np.empty(fields["score"].shape, [(name, array.dtype) for name, array in fields.items()])
    for name, array in fields.items():
        table[name] = array
    return table


def class_columns(method: str, estimate: Estimate, indices: Sequence[int]) -> list[ClassColumns]:
    table, variance, group_table = _table({"score": estimate.score} | estimate.columns), estimate.variance, None
    if estimate.groups:
        joint = estimate.groups.estimate
        assert joint.variance is not None
        group_table = _table({"mean": joint.mean, "variance": joint.variance, "score": joint.score} | joint.columns)
    return [
        ClassColumns(
            method=method,
            class_index=index,
            r2=or_none(estimate.fidelity.r2[index]) if estimate.fidelity else None,
            explained=bool(estimate.explained[index]),
            hyperparameters={name: or_none(values[index]) for name, values in estimate.hyperparameters.items()},
            mean=estimate.mean[index],
            variance=variance[index] if variance is not None and estimate.explained[index] else None,
            columns=table[index],
            groups=None if group_table is None else group_table[index],
        )
        for index in indices
    ]


def concepts(names: Sequence[str], probe: Probe, noise: Floats, images: Sequence[str]) -> list[Concept]:
    columns = zip(names, probe.activations.alignment.tolist(), noise.tolist(), probe.similarities.T, strict=True)
    return [
        Concept(name=name, alignment=alignment, noise=epsilon, evidence=_evidence(values, images))
        for name, alignment, epsilon, values in columns
    ]


def _evidence(values: Floats, images: Sequence[str]) -> Evidence:
    """Most from the upper half of the concept's range, least from the lower, ambiguous from its middle."""
    if not varies(values[:, None])[0]:
        return Evidence(most=[], least=[], ambiguous=[])
    place = 2 * (values - values.min()) / np.ptp(values) - 1

    def first(key: Floats, below: float) -> list[str]:
        rows = np.flatnonzero(key < below)
        return [images[row] for row in rows[np.argsort(key[rows], kind="stable")[:EVIDENCE_IMAGES]].tolist()]

    return Evidence(most=first(-place, 0), least=first(place, 0), ambiguous=first(np.abs(place), 0.5))


def agreements(estimates: Mapping[str, Estimate], indices: Sequence[int]) -> list[Agreement]:
    """For each pair of methods, averaged over the reported classes that both explain."""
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
