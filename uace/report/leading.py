"""What the page opens on for a class: its drivers, and the concepts of its headline."""

from dataclasses import dataclass

from uace.contract.jobs import Notice
from uace.contract.report import Driver, Importance
from uace.contract.rules import TOLERANCE
from uace.report.class_tables import Rows, class_headline
from uace.report.reports import ReportReader
from uace.results.records import ClassColumns, Summary

_CLASSES_NAMED = 4
_CLASSES_TRIED = 40


@dataclass(frozen=True, kw_only=True)
class Leading:
    index: int
    name: str
    headline: list[Importance]
    drivers: list[Driver] | None
    """Those that are in the headline. None for a method or an older job that has no drivers."""

    @classmethod
    def of(cls, entry: ClassColumns, summary: Summary, concepts: Rows) -> "Leading":
        headline = class_headline(entry, summary, concepts)
        named = {importance.concept for importance in headline}
        drivers = entry.drivers and [driver for driver in entry.drivers if driver.concepts[0] in named]
        return cls(index=entry.class_index, name=summary.classes[entry.class_index], headline=headline, drivers=drivers)

    @property
    def relied_on(self) -> list[Importance]:
        """The headline's concepts whose reliance is clearly not zero, and may be large enough to matter."""
        return [entry for entry in self.headline if _clear_reliance(entry) > TOLERANCE]

    @property
    def highest_scores(self) -> list[Importance]:
        """The headline's concepts that are there for their score alone."""
        return [] if self.drivers else [entry for entry in self.headline if not _clear_reliance(entry)]


def _clear_reliance(entry: Importance) -> float:
    """Return the largest size of reliance that the concept's interval allows, or 0 if the interval holds zero."""
    low, high = entry.reliance_interval or (0, 0)
    return max(abs(low), abs(high)) if low * high > 0 else 0


def unreadable_concepts(summary: Summary) -> Notice | None:
    """Return the warning that no concept does better than unrelated words, if the job has it."""
    return next((warning for warning in summary.warnings if warning.code == "concepts_not_readable"), None)


def opposite_class(reader: ReportReader, index: int) -> int | None:
    """Return the index of the class that mirrors this one, if the report has both. The page then shows only one."""
    is_mirrored = reader.summary.opposite_of(index) is not None and len(reader.class_indices) == 2
    return 1 - index if is_mirrored else None


def commonest_classes(reader: ReportReader) -> list[Leading]:
    """Return the explained classes that the model predicts most. Of two that mirror each other, return the second."""
    summary = reader.summary
    methods = [name for name, method in reader.methods.items() if method.status == "succeeded"]
    if not methods or unreadable_concepts(summary):
        return []
    predicted = [index for index in reader.class_indices if summary.predicted.get(index) != 0]
    if predicted and opposite_class(reader, predicted[0]) is not None:
        predicted = predicted[-1:]
    commonest = sorted(predicted, key=lambda index: -summary.predicted.get(index, 0))[:_CLASSES_TRIED]
    explained = [entry for entry in reader.job.classes(methods[0], commonest) if entry.explained]
    concepts = reader.concept_rows(None)
    return [Leading.of(entry, summary, concepts) for entry in explained[:_CLASSES_NAMED]]
