"""From stored columns to the report that was asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from service.classes import find_class
from service.formats.text import tidy
from service.results import ClassColumns, alphabetical_places, or_none, places_by_score
from service.store import listing, results
from uace.contract.report import ClassResult, Group, Importance, Report
from uace.errors import UaceError, quote_some, suggest

Indices = NDArray[np.intp]
_NUMBERS_A_READ = 20_000


@dataclass(frozen=True)
class Selection:
    """An empty filter keeps everything."""

    top: int | None = None
    classes: Sequence[str] = ()
    class_indices: Sequence[int] = ()
    concepts: Sequence[str] = ()
    methods: Sequence[str] = ()


def render_report(db: sa.Engine, owner: str, job_id: str, selection: Selection) -> Iterator[str]:
    """Check the request now, and return the JSON in pieces: a whole report can run to gigabytes."""
    job = listing.get(db, owner, job_id)
    overview = results.read_overview(db, job_id) if job.status == "succeeded" else None
    if overview is None:
        advice = job.error.detail if job.error else "Poll the job until it has succeeded."
        advice = "Submit it again." if job.status == "cancelled" else advice
        raise UaceError("report_not_ready", f"The job's status is `{job.status}`, so it has no report. {advice}")
    summary, names = overview

    shown = _find_concepts(selection.concepts, names)
    indices = {_find_class(text, summary.classes) for text in selection.classes}
    indices |= {find_class(index, summary.classes, "class_index") for index in selection.class_indices}
    if unknown := [name for name in selection.methods if name not in summary.methods]:
        detail = f"The job did not run {quote_some(unknown)}. It ran {quote_some(list(summary.methods), 20)}."
        raise UaceError("unknown_method", detail, "method")

    alphabet, asked = alphabetical_places(names), set(shown.tolist())
    concept_rows = _Rows(names, alphabet, shown, selection.top)
    group_rows = _Rows(
        labels=[[names[position] for position in group] for group in summary.groups],
        alphabet=alphabet[[group[0] for group in summary.groups]],
        shown=np.flatnonzero([not asked.isdisjoint(group) for group in summary.groups]),
        top=selection.top,
    )
    methods = {name: summary.methods[name] for name in summary.methods if name in (selection.methods or [name])}
    outline = Report(
        id=job_id,
        concepts=[],
        methods={},
        agreement=[pair for pair in summary.agreement if methods.keys() & pair.methods],
        warnings=summary.warnings,
        provenance=summary.provenance,
    )

    def classes_of(method: str) -> Iterator[str]:
        wanted, step = sorted(indices or summary.classes), max(1, _NUMBERS_A_READ // len(names))
        for start in range(0, len(wanted), step):
            entries = results.read_classes(db, job_id, method, wanted[start : start + step])
            if not entries:  # Breaking the connection is the only way left to say so.
                raise RuntimeError(f"Job {job_id} was deleted while its report was being sent")
            made = (_class_result(e, summary.classes[e.class_index], concept_rows, group_rows) for e in entries)
            yield ("," if start else "") + ",".join(result.model_dump_json() for result in made)

    def pieces() -> Iterator[str]:
        concepts = results.read_concepts_json(db, job_id, asked if selection.concepts else None)
        yield outline.model_dump_json(exclude={"concepts", "methods"})[:-1] + f',"concepts":{concepts},"methods":{{'
        for at, (name, method) in enumerate(methods.items()):
            yield f'{"," if at else ""}"{name}":{method.model_dump_json(exclude={"classes"})[:-1]},"classes":['
            yield from classes_of(name) if method.status == "succeeded" else ()
            yield "]}"
        yield "}}"

    return pieces()


def _find_concepts(wanted: Sequence[str], names: list[str]) -> Indices:
    positions = {name.casefold(): position for position, name in enumerate(names)}
    for name in wanted:
        if tidy(name).casefold() not in positions:
            detail = f"The job's concept list has no {name[:120]!r}.{suggest(name, names)}"
            raise UaceError("unknown_concept", detail, "concept")
    return np.unique([positions[tidy(name).casefold()] for name in wanted] or list(positions.values()))


def _find_class(text: str, names: dict[int, str]) -> int:
    """A query string has no types, so digits may be a name or an index."""
    index = find_class(text, names, "class")
    if text.isdecimal() and len(text) < 10 and int(text) in names and int(text) != index:
        detail = f"{text!r} is the name of class {index} and the index of another. Use `class_index`."
        raise UaceError("ambiguous_class", detail, "class")
    return index


@dataclass(frozen=True)
class _Rows:
    """Concepts or groups: their labels, their order in a tie, and which of them were asked for."""

    labels: Sequence[str] | Sequence[list[str]]
    alphabet: Indices
    shown: Indices
    top: int | None

    def ranked(self, table: NDArray[np.void]) -> Iterator[tuple[int, dict[str, Any]]]:
        """The position and the fields of those with the largest absolute scores, by rank."""
        ranks = places_by_score(table["score"], self.alphabet) + 1
        kept = self.shown[np.lexsort((ranks[self.shown], -np.abs(table["score"][self.shown])))[: self.top]]
        kept = kept[np.argsort(ranks[kept])]
        for position, rank, values in zip(kept.tolist(), ranks[kept].tolist(), table[kept].tolist(), strict=True):
            yield position, dict(zip(table.dtype.names or (), values, strict=True), rank=rank)


def _interval(centre: float | None, margin: float | None) -> tuple[float, float] | None:
    return None if centre is None or margin is None else (centre - margin, centre + margin)


def _weight(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields that importances and groups share."""
    effect = or_none(stored.get("effect"))
    bounds = _interval(effect, or_none(stored.get("effect_margin")))
    return stored | {
        "variance": or_none(stored["variance"]),
        "credible_interval": _interval(stored["mean"], or_none(stored.get("margin"))),
        "significant": stored.get("significant"),
        "p_value": or_none(stored.get("p_value")),
        "effect": effect,
        "effect_interval": bounds and (max(bounds[0], -1), min(bounds[1], 1)),
    }


def _class_result(entry: ClassColumns, name: str, concepts: _Rows, groups: _Rows) -> ClassResult:
    importances = []
    for at, stored in concepts.ranked(entry.columns):
        stored |= {"mean": float(entry.mean[at]), "variance": None if entry.variance is None else entry.variance[at]}
        importances.append(Importance.model_validate(_weight(stored) | {"concept": concepts.labels[at]}))
    ranked_groups = () if entry.groups is None else groups.ranked(entry.groups)
    return ClassResult(
        index=entry.class_index,
        name=name,
        r2=entry.r2,
        explained=entry.explained,
        total=len(concepts.shown),
        truncated=len(importances) < len(concepts.shown),
        hyperparameters=entry.hyperparameters,
        importances=importances,
        groups=[
            Group.model_validate(_weight(stored) | {"concepts": groups.labels[at]}) for at, stored in ranked_groups
        ],
    )
