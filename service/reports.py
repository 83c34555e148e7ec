"""From stored columns to the report that was asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from service.classes import find_class
from service.formats.text import tidy
from service.results import ClassColumns
from service.store import listing, results
from uace.contract.report import Z95, ClassResult, Importance, Report
from uace.errors import UaceError, quote_some, suggest

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Selection:
    """An empty filter keeps everything."""

    top: int | None = None
    classes: Sequence[str] = ()
    class_indices: Sequence[int] = ()
    concepts: Sequence[str] = ()
    methods: Sequence[str] = ()


def build_report(db: sa.Engine, owner: str, job_id: str, selection: Selection) -> Report:
    job = listing.get(db, owner, job_id)
    overview = results.read_overview(db, job_id) if job.status == "succeeded" else None
    if overview is None:
        advice = job.error.detail if job.error else "Poll the job until it has succeeded."
        advice = "Submit it again." if job.status == "cancelled" else advice
        raise UaceError("report_not_ready", f"The job's status is `{job.status}`, so it has no report. {advice}")
    summary, concepts = overview

    names = [concept.name for concept in concepts]
    shown = _find_concepts(selection.concepts, names)
    indices = {_find_class(text, summary.classes) for text in selection.classes}
    indices |= {find_class(index, summary.classes, "class_index") for index in selection.class_indices}
    if unknown := [name for name in selection.methods if name not in summary.methods]:
        detail = f"The job did not run {quote_some(unknown)}. It ran {quote_some(list(summary.methods), 20)}."
        raise UaceError("unknown_method", detail, "method")

    alphabet = alphabetical_places(names)
    methods = {name: summary.methods[name] for name in summary.methods if name in (selection.methods or [name])}
    for name, method in methods.items():
        method.classes = [
            _class_result(entry, summary.classes[entry.class_index], names, alphabet, shown, selection.top)
            for entry in results.read_classes(db, job_id, name, indices)
        ]
    listing.get(db, owner, job_id)  # A job deleted during these reads must not yield half a report.
    return Report(
        id=job_id,
        concepts=[concepts[position] for position in shown],
        methods=methods,
        warnings=summary.warnings,
        provenance=summary.provenance,
    )


def alphabetical_places(names: Sequence[str]) -> Indices:
    return np.argsort(sorted(range(len(names)), key=lambda position: names[position].casefold()))


def _find_concepts(wanted: Sequence[str], names: list[str]) -> Indices:
    positions = {name.casefold(): position for position, name in enumerate(names)}
    for name in wanted:
        if tidy(name).casefold() not in positions:
            detail = f"The job's concept list has no {name[:120]!r}.{suggest(name, names)}"
            raise UaceError("unknown_concept", detail, "concept")
    return np.unique([positions[tidy(name).casefold()] for name in wanted] or list(positions.values()))


def _find_class(text: str, names: dict[int, str]) -> int:
    """A query string has no types, so digits may be a name or an index."""
    as_index = int(text) if text.isdecimal() and len(text) < 10 else None
    if as_index is not None and text not in names.values():
        return find_class(as_index, names, "class")
    index = find_class(text, names, "class")
    if as_index in names and as_index != index:
        detail = f"{text!r} is the name of class {index} and the index of another. Use `class_index`."
        raise UaceError("ambiguous_class", detail, "class")
    return index


def _class_result(
    entry: ClassColumns, name: str, concepts: list[str], alphabet: Indices, shown: Indices, top: int | None
) -> ClassResult:
    score = entry.columns["score"]
    ranks = np.argsort(np.lexsort((alphabet, -score))) + 1
    kept = shown[np.lexsort((ranks[shown], -np.abs(score[shown])))[:top]]
    kept = kept[np.argsort(ranks[kept])]
    fields = entry.columns.dtype.names or ()
    importances = []
    for position, values in zip(kept.tolist(), entry.columns[kept].tolist(), strict=True):
        stored = dict(zip(fields, values, strict=True))
        mean = float(entry.mean[position])
        variance = None if entry.variance is None else float(entry.variance[position])
        margin = None if variance is None else Z95 * math.sqrt(variance)
        importances.append(
            Importance(
                concept=concepts[position],
                mean=mean,
                variance=variance,
                credible_interval=None if margin is None else (mean - margin, mean + margin),
                score=stored["score"],
                rank=int(ranks[position]),
                significant=stored.get("significant"),
                selected=stored["selected"],
            )
        )
    return ClassResult(
        index=entry.class_index,
        name=name,
        r2=entry.r2,
        explained=entry.explained,
        total=len(shown),
        truncated=len(kept) < len(shown),
        hyperparameters=entry.hyperparameters,
        importances=importances,
    )
