"""Reading the requested part of a job's report, and writing it as JSON. The service and the library both use this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from pydantic_core import to_json

from uace.contract.discovery import Finding
from uace.contract.reliance import EditResult
from uace.contract.report import Concept, Report
from uace.errors import UaceError, quote_some
from uace.names import find_concepts
from uace.report.class_tables import ClassTable, Rows
from uace.results.classes import find_classes
from uace.results.finished import FinishedJob
from uace.results.stored_edits import StoredEdit
from uace.stats.columns import blocks
from uace.stats.ranking import alphabetical_places

_NUMBERS_A_READ = 20_000


@dataclass(frozen=True)
class Selection:
    """The classes, concepts and methods that a report is to show. An empty filter keeps everything."""

    classes: Sequence[str] = ()
    class_indices: Sequence[int] = ()
    concepts: Sequence[str] = ()
    methods: Sequence[str] = ()

    @classmethod
    def of(
        cls, classes: Sequence[str | int] = (), concepts: Sequence[str] = (), methods: Sequence[str] = ()
    ) -> "Selection":
        """Build a selection from a list of classes that may mix names and indices."""
        names = [entry for entry in classes if isinstance(entry, str)]
        return cls(names, [int(entry) for entry in classes if not isinstance(entry, str)], concepts, methods)


class ReportReader:
    """Reads the selected part of a job's report. The constructor raises if the selection names something unknown.

    The numbers are read a few classes at a time, because a whole report can run to gigabytes.
    """

    def __init__(self, job: FinishedJob, selection: Selection) -> None:
        self.job = job
        self.summary = job.summary
        self.names = job.concepts
        self._selection = selection
        classes = self.summary.classes
        methods = self.summary.methods
        self.concept_positions = sorted(
            find_concepts(selection.concepts, self.names, "concept") or range(len(self.names))
        )
        self.class_indices = find_classes(selection.classes, selection.class_indices, classes) or sorted(classes)
        if unknown := [name for name in selection.methods if name not in methods]:
            detail = f"The job did not run {quote_some(unknown)}. It ran {quote_some(list(methods), 20)}."
            raise UaceError("unknown_method", detail, "method")
        self.methods = {name: methods[name] for name in methods if name in (selection.methods or [name])}

    def concepts(self) -> list[Concept]:
        return self.job.describe_concepts(self.concept_positions if self._selection.concepts else None)

    def concept_rows(self, top: int | None) -> Rows:
        return Rows(self.names, alphabetical_places(self.names), np.array(self.concept_positions), top)

    def edits(self, top: int | None) -> list[EditResult]:
        """Return each edit's result, with the `top` largest effects among the selected classes.

        An audit's edits of single regions are left out, because the report shows those as maps.
        """
        stored = (StoredEdit(self.job, at) for at in range(len(self.summary.edits)))
        return [edit.result(self.class_indices, top) for edit in stored if not edit.cell]

    def findings(self) -> list[Finding]:
        """Return the findings about the selected classes.

        If all are selected, so are all findings: a binary model with one logit has findings about two classes.
        """
        is_whole = len(self.class_indices) == len(self.summary.classes)
        return [entry for entry in self.summary.findings if is_whole or entry.class_index in self.class_indices]

    def classes(self, method: str, top: int | None) -> Iterator[list[ClassTable]]:
        """Yield a method's results a few classes at a time, with the `top` largest absolute scores of each."""
        if self.methods[method].status != "succeeded":
            return
        names = self.names
        groups = self.summary.groups
        asked = set(self.concept_positions)
        concept_rows = self.concept_rows(top)
        group_rows = Rows(
            labels=[[names[position] for position in group] for group in groups],
            alphabet=concept_rows.alphabet[[group[0] for group in groups]],
            shown=np.flatnonzero([not asked.isdisjoint(group) for group in groups]),
            top=top,
        )
        for some in blocks(len(self.class_indices), max(1, _NUMBERS_A_READ // len(names))):
            entries = self.job.classes(method, self.class_indices[some])
            yield [ClassTable.of(entry, self.summary, concept_rows, group_rows) for entry in entries]


def _json_up_to(model: BaseModel, field: str) -> str:
    """Return the model's JSON with this field moved to the end, cut off where the field's value would start."""
    return model.model_dump_json(exclude={field}).removesuffix("}") + f',"{field}":'


def render_json(reader: ReportReader, top: int | None) -> Iterator[str]:
    """Yield a `Report` as JSON, a few classes at a time.

    For 1,000 classes by 730 concepts, this needs a tenth of the memory of building the whole `Report`.
    """
    summary = reader.summary
    outline = Report(
        doubts=reader.job.doubts,
        id=reader.job.id,
        findings=reader.findings(),
        discovery=summary.discovery,
        subject_masks=summary.subject_masks,
        concepts=reader.concepts(),
        methods={},
        agreement=[pair for pair in summary.agreement if reader.methods.keys() & pair.methods],
        performance=summary.performance,
        metadata=summary.metadata,
        edits=reader.edits(top),
        repair=summary.repair,
        gate=summary.gate,
        warnings=summary.warnings,
        provenance=summary.provenance,
    )
    yield _json_up_to(outline, "methods") + "{"
    for position, (name, method) in enumerate(reader.methods.items()):
        separator = "," if position else ""
        yield f'{separator}"{name}":{_json_up_to(method, "classes")}['
        for batch, tables in enumerate(reader.classes(name, top)):
            separator = "," if batch else ""
            yield separator + ",".join(to_json(table.as_dict()).decode() for table in tables)
        yield "]}"
    yield "}}"
