"""From a method's arrays to what the store keeps. NaN becomes null here."""

from collections.abc import Sequence

import numpy as np

from service.results import ClassColumns
from uace.contract.report import Fidelity
from workers.methods.base import Estimate


def _or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def fidelity(estimate: Estimate) -> Fidelity | None:
    if estimate.fidelity is None:
        return None
    r2 = estimate.fidelity.r2[np.isfinite(estimate.fidelity.r2)]
    return Fidelity(r2=float(r2.mean()) if r2.size else None, agreement=estimate.fidelity.agreement)


def class_columns(method: str, estimate: Estimate, indices: Sequence[int]) -> list[ClassColumns]:
    fields = {"score": estimate.score, "selected": estimate.selected, "significant": estimate.significant}
    present = {name: array for name, array in fields.items() if array is not None}
    table = np.empty(estimate.mean.shape, [(name, array.dtype) for name, array in present.items()])
    for name, array in present.items():
        table[name] = array
    return [
        ClassColumns(
            method=method,
            class_index=index,
            r2=_or_none(estimate.fidelity.r2[index]) if estimate.fidelity else None,
            explained=bool(estimate.explained[index]),
            hyperparameters={name: _or_none(values[index]) for name, values in estimate.hyperparameters.items()},
            mean=estimate.mean[index],
            variance=estimate.variance[index] if estimate.variance is not None and estimate.explained[index] else None,
            columns=table[index],
        )
        for index in indices
    ]
