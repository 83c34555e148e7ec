"""An explanation as a page."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from uace.names import place_of
from uace.stats.columns import Floats, blocks
from uace.stats.ranking import alphabetical_places, places_by_score
from uace_service.results import ClassColumns, Summary, or_none
from uace_service.stored_edits import SIDES, picture_name
from uace_service.web.overview import overview, troubled
from uace_service.web.pages import data_urls, render
from uace_service.web.reports import ReportReader

TOP = 15
_SIDE_BY_SIDE = 5
_CLASSES_OF_AN_EDIT = 8
_NUMBERS_A_READ = 200_000


def render_report(reader: ReportReader, top: int | None) -> str:
    return "".join(report_pieces(reader, top))


def report_pieces(reader: ReportReader, top: int | None) -> Iterator[str]:
    """Yield the page with the class that it opens on, and then the other classes, which can take seconds to read."""
    summary, found, places = reader.summary, overview(reader.job), dict[int, int]()
    findings = reader.findings()
    examples = _examples(summary, {entry.concept for entry in findings if entry.kind == "edit"})
    evidence = [*examples.values(), *(entry.images + entry.other_images for entry in findings)]
    pictures = data_urls(reader.job.thumbnails(_pictures_of_reliance(summary).union(*evidence)))

    checks = [check for rule in (summary.gate.rules if summary.gate else []) for check in troubled(rule)]
    openings = [(check.class_index, check.concept) for check in checks]
    openings += [(index, None) for index in (*(entry.index for entry in found.leading), reader.class_indices[0])]
    first = next(entry for entry in openings if entry[0] in reader.class_indices)
    sent: set[str] = set()

    def load(indices: list[int]) -> dict[str, Any]:
        """Return these classes, with those of their concepts and pictures that the page lacks so far."""
        known, classes = len(places), list(_classes(reader, indices, top, places))
        new = sorted(list(places)[known:])
        described = json.loads(reader.job.concepts_json(new)) if new else []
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
        examples=examples,
        picture=pictures.get,
    )
    start, *end = page.rpartition("</body>")
    yield start
    rest = htmlsafe_json_dumps(load([index for index in reader.class_indices if index != first[0]]))
    yield f'<script type="application/json" id="other-classes">{rest}</script>\n{"".join(end)}'


def _of_the_rules(reader: ReportReader) -> dict[int | None, set[int]]:
    """Return the concepts that rules are about: under None, and where a rule is about all, by troubled class."""
    named: dict[int | None, list[str]] = {None: []}
    for result in reader.summary.gate.rules if reader.summary.gate else []:
        named[None] += result.rule.get("group") or [result.rule.get("concept", "")]
        for check in troubled(result) if result.rule.get("concept") == "*" else []:
            named.setdefault(check.class_index, []).append(check.concept or "")
    return {
        index: {at for name in set(names) if (at := place_of(name, reader.names)) is not None}
        for index, names in named.items()
    }


def _classes(
    reader: ReportReader, indices: list[int], top: int | None, places: dict[int, int]
) -> Iterator[dict[str, Any]]:
    """Yield each class as `report.js` takes it. `places` gains a number for each concept that is used.

    Every method has a row for the same concepts: any method's strongest, and those of the rules.
    """
    methods = [name for name, method in reader.methods.items() if method.status == "succeeded"]
    alphabet, pinned, asked = (
        alphabetical_places(reader.names),
        _of_the_rules(reader),
        np.array(reader.concept_positions),
    )
    is_asked = set(reader.concept_positions)
    for some in blocks(len(indices) * bool(methods), max(1, _NUMBERS_A_READ // max(1, len(alphabet)))):
        for entries in zip(*(reader.job.classes(name, indices[some]) for name in methods), strict=True):
            index, ranked, chosen = entries[0].class_index, [], set[int]()
            always = (pinned[None] | pinned.get(index, set())) & is_asked
            for entry in entries:
                ranks = places_by_score(entry.columns["score"], alphabet) + 1
                shown = always.union(
                    asked[np.lexsort((ranks[asked], -np.abs(entry.columns["score"][asked])))[:top]].tolist()
                )
                leading = asked[ranks[asked] <= _SIDE_BY_SIDE * (len(methods) > 1)].tolist()
                chosen |= shown.union(leading) if entry.explained else set()
                ranked.append((ranks, shown))
            tables = []
            for entry, (ranks, shown) in zip(entries, ranked, strict=True):
                kept = sorted(chosen, key=ranks.__getitem__) if entry.explained else []
                rows = [
                    [places.setdefault(at, len(places)), int(ranks[at]), int(at in shown) + int(at in always), *numbers]
                    for at, numbers in zip(kept, _numbers(entry, kept), strict=True)
                ]
                tables.append(
                    {"name": entry.method, "r2": or_none(entry.r2), "explained": entry.explained, "rows": rows}
                )
            yield {"index": index, "name": reader.summary.classes[index], "methods": tables, "total": len(asked)}


def _numbers(entry: ClassColumns, kept: list[int]) -> list[list[float | None]]:
    """Return each concept's numbers, to four digits, which keeps a thousand classes small."""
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


def _pictures_of_reliance(summary: Summary) -> set[str]:
    """Name the thumbnails of the model's mistakes and of the edits' examples."""
    mistakes = {mistake.image for mistake in summary.performance.mistakes} if summary.performance else set()
    examples = ((number, at) for number, edit in enumerate(summary.own_edits) for at in range(len(edit.examples)))
    return mistakes | {picture_name(number, at, side) for number, at in examples for side in SIDES}
