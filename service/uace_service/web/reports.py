"""Building the report that was asked for from a job's stored columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic_core import to_json

from uace.contract.discovery import Finding
from uace.contract.reliance import EditResult
from uace.contract.report import Report
from uace.errors import UaceError, quote_some
from uace.names import find_concepts
from uace.stats.columns import blocks
from uace.stats.ranking import alphabetical_places
from uace_service.classes import find_classes
from uace_service.finished import FinishedJob
from uace_service.stored_edits import StoredEdit
from uace_service.web.class_tables import ClassTable, Rows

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
        self.concept_positions = sorted(
            find_concepts(selection.concepts, self.names, "concept") or range(len(self.names))
        )
        self.class_indices = find_classes(selection.classes, selection.class_indices, classes) or sorted(classes)
        if unknown := [name for name in selection.methods if name not in methods]:
            detail = f"The job did not run {quote_some(unknown)}. It ran {quote_some(list(methods), 20)}."
            raise UaceError("unknown_method", detail, "method")
        self.methods = {name: methods[name] for name in methods if name in (selection.methods or [name])}

    def concepts_json(self) -> str:
        return self.job.concepts_json(self.concept_positions if self._selection.concepts else None)

    def edits(self, top: int | None) -> list[EditResult]:
        """Return each edit's result, with the `top` largest effects among the selected classes. Regions have maps."""
        stored = (StoredEdit(self.job, at) for at in range(len(self.summary.edits)))
        return [edit.result(self.class_indices, top) for edit in stored if not (edit.standard and edit.standard.cell)]

    def findings(self) -> list[Finding]:
        """Return the findings about the selected classes. One logit stands for two."""
        is_whole = len(self.class_indices) == len(self.summary.classes)
        return [entry for entry in self.summary.findings if is_whole or entry.class_index in self.class_indices]

    def classes(self, method: str, top: int | None) -> Iterator[list[ClassTable]]:
        """Yield a method's results a few classes at a time, with the `top` largest absolute scores of each."""
        if self.methods[method].status != "succeeded":
            return
        names, groups = self.names, self.summary.groups
        alphabet, asked = alphabetical_places(names), set(self.concept_positions)
        concept_rows = Rows(names, alphabet, np.array(self.concept_positions), top)
        group_rows = Rows(
            labels=[[names[position] for position in group] for group in groups],
            alphabet=alphabet[[group[0] for group in groups]],
            shown=np.flatnonzero([not asked.isdisjoint(group) for group in groups]),
            top=top,
        )
        for some in blocks(len(self.class_indices), max(1, _NUMBERS_A_READ // len(names))):
            entries = self.job.classes(method, self.class_indices[some])
            yield [ClassTable.of(entry, self.summary, concept_rows, group_rows) for entry in entries]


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
            yield ("," if piece else "") + ",".join(to_json(table.plain()).decode() for table in some)
        yield "]}"
    yield "}}"
