"""An explanation's report as an HTML page."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from uace.contract.discovery import Finding
from uace.names import place_of
from uace.report.class_tables import Rows
from uace.report.overview import overview, unpassed_checks
from uace.report.pages import data_urls, render
from uace.report.reports import ReportReader
from uace.results.records import ClassColumns, Summary, or_none
from uace.results.stored_edits import SIDES, SWAP_PICTURES, mask_picture_name, picture_name, swap_picture_name
from uace.stats.columns import Floats, blocks

TOP = 15
# With several methods, the page compares this many of each one's highest-ranked concepts.
_SIDE_BY_SIDE = 5
_CLASSES_OF_AN_EDIT = 8
_NUMBERS_A_READ = 200_000


def render_report(reader: ReportReader, top: int | None) -> str:
    return "".join(report_pieces(reader, top))


def report_pieces(reader: ReportReader, top: int | None) -> Iterator[str]:
    """Yield the page with the class that it opens on, and then the other classes, which can take seconds to read."""
    summary = reader.summary
    found = overview(reader.job)
    places: dict[int, int] = {}  # Each concept's index in the page's own list, by its position in the job's.
    findings = reader.findings()
    examples = _examples(summary, {entry.concept for entry in findings if entry.kind == "edit"})
    swaps = {entry.concept: _swap_pictures(summary, entry) for entry in findings if entry.swaps}
    masks = [mask_picture_name(at) for at in range(len(summary.subject_masks.examples) if summary.subject_masks else 0)]
    evidence = [*examples.values(), *chain(*swaps.values()), masks]
    evidence += [entry.images + entry.other_images for entry in findings]
    pictures = data_urls(reader.job.thumbnails(_pictures_of_reliance(summary).union(*evidence)))

    checks = [check for rule in (summary.gate.rules if summary.gate else []) for check in unpassed_checks(rule)]
    openings = [(check.class_index, check.concept) for check in checks]
    openings += [(index, None) for index in (*(entry.index for entry in found.leading), reader.class_indices[0])]
    first = next(entry for entry in openings if entry[0] in reader.class_indices)
    sent: set[str] = set()

    def load(indices: list[int]) -> dict[str, Any]:
        """Return the page's data for these classes, with any concepts and thumbnails that were not sent before."""
        known = len(places)
        classes = list(_classes(reader, indices, top, places))
        new = sorted(list(places)[known:])
        described = [concept.model_dump() for concept in reader.job.describe_concepts(new)] if new else []
        names = {image for concept in described for images in concept["evidence"].values() for image in images} - sent
        sent.update(names)
        return {
            "classes": classes,
            "concepts": [entry for _, entry in sorted(zip(map(places.__getitem__, new), described, strict=True))],
            "pictures": list(data_urls(reader.job.thumbnails(names)).items()),
        }

    opening = load([index for index in reader.class_indices if index == first[0]])
    data = {
        "names": [(index, summary.classes[index]) for index in reader.class_indices if opening["classes"]],
        "synonyms": [[reader.names[at] for at in group] for group in summary.groups],
        "first": first,
        "opening": opening,
    }
    page = render(
        "report.html",
        ["report"],
        reader=reader,
        job=reader.job,
        summary=summary,
        overview=found,
        data=data,
        title=reader.job.name or ("Audit" if summary.discovery else "Explanation"),
        edits=reader.edits(top and min(top, _CLASSES_OF_AN_EDIT)),
        findings=findings,
        examples=examples | swaps,
        mask_pictures=masks,
        picture=pictures.get,
    )
    start, *end = page.rpartition("</body>")
    yield start
    rest = htmlsafe_json_dumps(load([index for index in reader.class_indices if index != first[0]]))
    yield f'<script type="application/json" id="other-classes">{rest}</script>\n{"".join(end)}'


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


def _classes(
    reader: ReportReader, indices: list[int], top: int | None, places: dict[int, int]
) -> Iterator[dict[str, Any]]:
    """Yield each class in the form that `report.js` reads, and add the concepts that it shows to `places`."""
    methods = [name for name, method in reader.methods.items() if method.status == "succeeded"]
    if not methods:
        return
    rows = reader.concept_rows(top)
    in_rules = _concepts_in_rules(reader)
    selected = set(reader.concept_positions)
    for some in blocks(len(indices), max(1, _NUMBERS_A_READ // max(1, len(reader.names)))):
        for entries in zip(*(reader.job.classes(name, indices[some]) for name in methods), strict=True):
            index = entries[0].class_index
            pinned = (in_rules[None] | in_rules.get(index, set())) & selected
            tables = _method_tables(entries, rows, pinned, places)
            yield {"index": index, "name": reader.summary.classes[index], "methods": tables, "total": len(rows.shown)}


def _method_tables(
    entries: Sequence[ClassColumns], rows: Rows, pinned: set[int], places: dict[int, int]
) -> list[dict[str, Any]]:
    """Return one class's table for each method. All list the same concepts: each method's strongest, and `pinned`."""
    rankings = []
    listed: set[int] = set()
    for entry in entries:
        ranks, strongest = rows.rank(entry.columns["score"])
        shown = pinned.union(strongest.tolist())
        rankings.append((ranks, shown))
        if entry.explained:
            listed |= shown
            if len(entries) > 1:
                listed.update(rows.shown[ranks[rows.shown] <= _SIDE_BY_SIDE].tolist())
    tables = []
    for entry, (ranks, shown) in zip(entries, rankings, strict=True):
        kept = sorted(listed, key=ranks.__getitem__) if entry.explained else []
        table = [
            [places.setdefault(at, len(places)), int(ranks[at]), int(at in shown) + int(at in pinned), *numbers]
            for at, numbers in zip(kept, _numbers(entry, kept), strict=True)
        ]
        tables.append({"name": entry.method, "r2": or_none(entry.r2), "explained": entry.explained, "rows": table})
    return tables


def _numbers(entry: ClassColumns, kept: list[int]) -> list[list[float | None]]:
    """Return each concept's numbers, rounded to four digits so that a page with a thousand classes stays small."""
    stored = entry.columns[kept]

    def column(name: str) -> Floats:
        return stored[name].astype(float) if name in (stored.dtype.names or ()) else np.full(len(kept), np.nan)

    untested = "e_value" in (stored.dtype.names or ()) and ~(column("e_value") > 0)
    table = [np.where(untested, np.nan, column("significant")), column("score"), entry.mean[kept]]
    table += map(column, ("margin", "effect", "effect_margin", "reliance", "reliance_margin"))
    rows = np.column_stack(table).tolist()
    return [[float(f"{number:.4g}") if math.isfinite(number) else None for number in row] for row in rows]


def _examples(summary: Summary, edits: set[str]) -> dict[str, list[str]]:
    """Name the thumbnails of three images before and after each of these edits."""
    return {
        edit.name: [picture_name(number, at, side) for at in range(3) for side in SIDES[:2]]
        for number, edit in enumerate(summary.edits)
        if edit.name in edits
    }


def _swap_pictures(summary: Summary, found: Finding) -> list[list[str]]:
    """Name the thumbnails of each example of a swap's finding."""
    edit = [edit.name for edit in summary.edits].index(found.concept)
    return [[swap_picture_name(edit, at, what) for what in SWAP_PICTURES] for at in range(len(found.swaps))]


def _pictures_of_reliance(summary: Summary) -> set[str]:
    """Name the thumbnails of the model's mistakes and of the edits' examples."""
    mistakes = {mistake.image for mistake in summary.performance.mistakes} if summary.performance else set()
    examples = ((number, at) for number, edit in enumerate(summary.own_edits) for at in range(len(edit.examples)))
    return mistakes | {picture_name(number, at, side) for number, at in examples for side in SIDES}
