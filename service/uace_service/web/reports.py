"""Building the report that was asked for from a job's stored columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uace.contract.discovery import Finding
from uace.contract.reliance import EditResult
from uace.contract.report import ClassResult, Group, Importance, Report
from uace.errors import UaceError, quote_some
from uace.names import find_concepts
from uace.stats.columns import Indices, blocks
from uace.stats.ranking import alphabetical_places, places_by_score
from uace_service.classes import find_classes
from uace_service.finished import FinishedJob
from uace_service.results import ClassColumns, Summary, or_none
from uace_service.stored_edits import StoredEdit

_NUMBERS_A_READ = 20_000


@dataclass(frozen=True)
class Selection:
    """The classes, concepts and methods that a report is to show. An empty filter keeps everything."""

    classes: Sequence[str] = ()
    class_indices: Sequence[int] = ()
    concepts: Sequence[str] = ()
    methods: Sequence[str] = ()


class ReportReader:
    """A reader of the selected part of a job's report. Making one checks the request.

    The numbers are then read in pieces: a whole report can run to gigabytes.
    """

    def __init__(self, job: FinishedJob, selection: Selection) -> None:
        self.job, self.summary, self.names, self._selection = job, job.summary, job.concepts, selection
        classes, methods = self.summary.classes, self.summary.methods
        self._concepts = sorted(find_concepts(selection.concepts, self.names, "concept") or range(len(self.names)))
        self._classes = find_classes(selection.classes, selection.class_indices, classes) or sorted(classes)
        if unknown := [name for name in selection.methods if name not in methods]:
            detail = f"The job did not run {quote_some(unknown)}. It ran {quote_some(list(methods), 20)}."
            raise UaceError("unknown_method", detail, "method")
        self.methods = {name: methods[name] for name in methods if name in (selection.methods or [name])}

    def concepts_json(self) -> str:
        return self.job.concepts_json(self._concepts if self._selection.concepts else None)

    def edits(self, top: int | None) -> list[EditResult]:
        """Return each edit's result, with the `top` largest effects among the selected classes. Regions have maps."""
        stored = (StoredEdit(self.job, at) for at in range(len(self.summary.edits)))
        return [edit.result(self._classes, top) for edit in stored if not (edit.standard and edit.standard.cell)]

    def findings(self) -> list[Finding]:
        """Return the findings about the selected classes. One logit stands for two."""
        is_whole = len(self._classes) == len(self.summary.classes)
        return [entry for entry in self.summary.findings if is_whole or entry.class_index in self._classes]

    def classes(self, method: str, top: int | None) -> Iterator[list[ClassResult]]:
        """Yield a method's results a few classes at a time, with the `top` largest absolute scores of each."""
        if self.methods[method].status != "succeeded":
            return
        names, groups = self.names, self.summary.groups
        alphabet, asked = alphabetical_places(names), set(self._concepts)
        concept_rows = _Rows(names, alphabet, np.array(self._concepts), top)
        group_rows = _Rows(
            labels=[[names[position] for position in group] for group in groups],
            alphabet=alphabet[[group[0] for group in groups]],
            shown=np.flatnonzero([not asked.isdisjoint(group) for group in groups]),
            top=top,
        )
        for some in blocks(len(self._classes), max(1, _NUMBERS_A_READ // len(names))):
            entries = self.job.classes(method, self._classes[some])
            yield [_class_result(entry, self.summary, concept_rows, group_rows) for entry in entries]


def render_json(reader: ReportReader, top: int | None) -> Iterator[str]:
    summary = reader.summary
    outline = Report(
        id=reader.job.id,
        findings=reader.findings(),
        discovery=summary.discovery,
        concepts=[],
        methods={},
        agreement=[pair for pair in summary.agreement if reader.methods.keys() & pair.methods],
        performance=summary.performance,
        edits=reader.edits(top),
        repair=summary.repair,
        gate=summary.gate,
        warnings=summary.warnings,
        provenance=summary.provenance,
    ).model_dump_json(exclude={"concepts", "methods"})
    yield f'{outline[:-1]},"concepts":{reader.concepts_json()},"methods":{{'
    for at, (name, method) in enumerate(reader.methods.items()):
        yield f'{"," if at else ""}"{name}":{method.model_dump_json(exclude={"classes"})[:-1]},"classes":['
        for piece, some in enumerate(reader.classes(name, top)):
            yield ("," if piece else "") + ",".join(result.model_dump_json() for result in some)
        yield "]}"
    yield "}}"


@dataclass(frozen=True)
class _Rows:
    """Concepts or groups: their labels, their order in a tie, and which of them were asked for."""

    labels: Sequence[str] | Sequence[list[str]]
    alphabet: Indices
    shown: Indices
    top: int | None

    def ranked(self, table: NDArray[np.void]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the position and the fields of the `top` rows with the largest absolute scores, in order of rank."""
        ranks = places_by_score(table["score"], self.alphabet) + 1
        kept = self.shown[np.lexsort((ranks[self.shown], -np.abs(table["score"][self.shown])))[: self.top]]
        kept = kept[np.argsort(ranks[kept])]
        for position, rank, values in zip(kept.tolist(), ranks[kept].tolist(), table[kept].tolist(), strict=True):
            yield position, dict(zip(table.dtype.names or (), values, strict=True), rank=rank)


def _interval(centre: float | None, margin: float | None) -> tuple[float, float] | None:
    return None if centre is None or margin is None else (centre - margin, centre + margin)


def _weight(stored: dict[str, Any]) -> dict[str, Any]:
    """Turn a stored row into the report's fields that importances and groups share."""
    effect, reliance = or_none(stored.get("effect")), or_none(stored.get("reliance"))
    bounds = _interval(effect, or_none(stored.get("effect_margin")))
    return stored | {
        "variance": or_none(stored["variance"]),
        "credible_interval": _interval(stored["mean"], or_none(stored.get("margin"))),
        "significant": stored.get("significant") if or_none(stored.get("e_value", 1)) else None,
        "e_value": or_none(stored.get("e_value")),
        "rejection_time": or_none(stored.get("rejection_time")),
        "p_value": or_none(stored.get("p_value")),
        "reliance": reliance,
        "reliance_interval": _interval(reliance, or_none(stored.get("reliance_margin"))),
        "effect": effect,
        "effect_interval": bounds and (max(bounds[0], -1), min(bounds[1], 1)),
    }


def _class_result(entry: ClassColumns, summary: Summary, concepts: _Rows, groups: _Rows) -> ClassResult:
    importances = []
    for at, stored in concepts.ranked(entry.columns):
        stored |= {"mean": float(entry.mean[at]), "variance": None if entry.variance is None else entry.variance[at]}
        importances.append(Importance.model_validate(_weight(stored) | {"concept": concepts.labels[at]}))
    ranked_groups = () if entry.groups is None else groups.ranked(entry.groups)
    return ClassResult(
        index=entry.class_index,
        name=summary.classes[entry.class_index],
        r2=entry.r2,
        explained=entry.explained,
        predicted=summary.predicted.get(entry.class_index),
        total=len(concepts.shown),
        truncated=len(importances) < len(concepts.shown),
        hyperparameters=entry.hyperparameters,
        importances=importances,
        groups=[
            Group.model_validate(_weight(stored) | {"concepts": groups.labels[at]}) for at, stored in ranked_groups
        ],
    )
