"""The numbers of a report's classes, in the form that `assets/report.js` reads."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from uace.contract.report import Driver
from uace.names import place_of
from uace.report.leading import Leading
from uace.report.links import unpassed_checks
from uace.report.pages import data_urls
from uace.report.reports import ReportReader
from uace.results.records import ClassColumns, or_none
from uace.stats.columns import Floats, blocks

# With several methods, the page compares this many of each one's highest-ranked concepts.
_SIDE_BY_SIDE = 5
_CONCEPTS_OF_A_DRIVER = 5
_NUMBERS_A_READ = 200_000
# So that any concept can be looked up, classes hold all of their concepts until the page has this many such rows.
_MOST_ROWS_TO_LOOK_UP = 10_000
# Concepts that lead no class bring their thumbnails until the page has this many.
_MOST_PICTURES_TO_LOOK_UP = 600


class ClassData:
    """Reads classes for one page. Each concept's description and thumbnails are sent once, with its first class."""

    def __init__(self, reader: ReportReader, top: int | None, first: int) -> None:
        self._reader = reader
        self._rows = reader.concept_rows(top)
        self._methods = [name for name, method in reader.methods.items() if method.status == "succeeded"]
        self._in_rules = _concepts_in_rules(reader)
        predicted = reader.summary.predicted
        commonest = sorted(reader.class_indices, key=lambda index: (index != first, -predicted.get(index, 0)))
        rows_a_class = max(1, len(self._rows.shown) * len(self._methods))
        self._whole_classes = set(commonest[: _MOST_ROWS_TO_LOOK_UP // rows_a_class])
        self._leading: set[int] = set()
        self._described: dict[int, set[str]] = {}
        """The names of each concept's evidence images, by its position."""
        self._pictures: set[str] = set()

    def load(self, indices: list[int]) -> dict[str, Any]:
        """Return these classes, with any concepts and thumbnails that were not sent before."""
        job = self._reader.job
        classes = list(self._classes(indices))
        listed = {row[0] for entry in classes for method in entry["methods"] for row in method["rows"]}
        new = sorted(listed - self._described.keys())
        concepts = dict(zip(new, job.describe_concepts(new), strict=True)) if new else {}
        for at, concept in concepts.items():
            self._described[at] = {*concept.evidence.most, *concept.evidence.ambiguous, *concept.evidence.least}
        wanted = self._pictures.union(*(self._described[at] for at in self._leading))
        for at in new:
            if len(wanted) < _MOST_PICTURES_TO_LOOK_UP:
                wanted |= self._described[at]
        pictures = data_urls(job.thumbnails(wanted - self._pictures))
        self._pictures = wanted
        return {
            "classes": classes,
            "concepts": [(at, concept.model_dump()) for at, concept in concepts.items()],
            "pictures": list(pictures.items()),
        }

    def _classes(self, indices: list[int]) -> Iterator[dict[str, Any]]:
        reader = self._reader
        if not self._methods:
            return
        selected = set(reader.concept_positions)
        for some in blocks(len(indices), max(1, _NUMBERS_A_READ // max(1, len(reader.names)))):
            for entries in zip(*(reader.job.classes(name, indices[some]) for name in self._methods), strict=True):
                index = entries[0].class_index
                pinned = (self._in_rules[None] | self._in_rules.get(index, set())) & selected
                decoys = reader.summary.decoys.get(index)
                level = round(decoys.effect, 2) if decoys else None
                yield {"index": index, "decoys": level, "methods": self._tables(entries, pinned)}

    def _tables(self, entries: Sequence[ClassColumns], pinned: set[int]) -> list[dict[str, Any]]:
        """Return one class's table for each method. All list the same concepts.

        A row is the concept's position, its rank, its role and its numbers. The role is 2 for a concept in `pinned`, 1
        for one of the method's strongest, and 0 for one that the page shows only when asked.
        """
        rows = self._rows
        rankings = []
        listed: set[int] = set()
        for entry in entries:
            ranks, strongest = rows.rank(entry.columns["score"])
            shown = pinned.union(strongest.tolist())
            opening = self._opening(entry)
            rankings.append((ranks, shown, opening))
            if entry.explained:
                listed.update(shown, opening["headline"])
                listed.update(at for driver in opening["drivers"] or [] for at, _ in driver["concepts"])
                if len(entries) > 1:
                    listed.update(rows.shown[ranks[rows.shown] <= _SIDE_BY_SIDE].tolist())
        self._leading |= listed
        if entries[0].class_index in self._whole_classes:
            listed.update(rows.shown.tolist())
        tables = []
        for entry, (ranks, shown, opening) in zip(entries, rankings, strict=True):
            kept = sorted(listed, key=ranks.__getitem__) if entry.explained else []
            table = [
                [at, int(ranks[at]), int(at in shown) + int(at in pinned), *numbers]
                for at, numbers in zip(kept, _numbers(entry, kept), strict=True)
            ]
            fit = {"name": entry.method, "r2": or_none(entry.r2), "explained": entry.explained}
            tables.append(fit | opening | {"rows": table})
        return tables

    def _opening(self, entry: ClassColumns) -> dict[str, Any]:
        """Return the class's headline and drivers, with concepts as positions."""
        leading = Leading.of(entry, self._reader.summary, self._rows)
        return {
            "headline": [self._rows.positions[importance.concept] for importance in leading.headline],
            "drivers": leading.drivers and [self._driver(driver) for driver in leading.drivers],
        }

    def _driver(self, driver: Driver) -> dict[str, Any]:
        members = list(zip(driver.concepts, driver.probabilities, strict=True))[:_CONCEPTS_OF_A_DRIVER]
        return {
            "concepts": [(self._rows.positions[name], round(probability, 3)) for name, probability in members],
            "more": len(driver.concepts) - len(members),
            "weight": [round(number, 3) for number in (driver.weight, *driver.weight_interval)],
        }


def _concepts_in_rules(reader: ReportReader) -> dict[int | None, set[int]]:
    """Return the positions of the concepts that the gate's rules are about, by the class that must show them.

    A concept that a rule names is under None, for every class. For a rule about all concepts (`*`), a concept is under
    each class for which it did not pass.
    """
    named: dict[int | None, list[str]] = {None: []}
    for result in reader.summary.gate.rules if reader.summary.gate else []:
        named[None] += result.rule.get("group") or [result.rule.get("concept", "")]
        if result.rule.get("concept") == "*":
            for check in unpassed_checks(result):
                named.setdefault(check.class_index, []).append(check.concept or "")
    return {
        index: {at for name in set(names) if (at := place_of(name, reader.names)) is not None}
        for index, names in named.items()
    }


def _numbers(entry: ClassColumns, kept: list[int]) -> list[list[float | None]]:
    """Return each concept's numbers, without the last columns if they are empty.

    They are rounded to four digits, so that a page with a thousand classes stays small.
    """
    stored = entry.columns[kept]
    unknown = np.full(len(kept), np.nan)

    def column(name: str) -> Floats:
        return stored[name].astype(float) if name in (stored.dtype.names or ()) else unknown

    untested = "e_value" in (stored.dtype.names or ()) and ~(column("e_value") > 0)
    variance = unknown if entry.variance is None else entry.variance[kept]
    table = [np.where(untested, np.nan, column("significant")), column("score"), variance, entry.mean[kept]]
    table += map(column, ("margin", "effect", "effect_margin", "reliance", "reliance_margin"))
    while len(table) > 2 and np.isnan(table[-1]).all():
        table.pop()
    rows = np.column_stack(table).tolist()
    return [[float(f"{number:.4g}") if math.isfinite(number) else None for number in row] for row in rows]
