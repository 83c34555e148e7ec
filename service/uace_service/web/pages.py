"""The HTML pages. A page is one file: its style, script, numbers and pictures are all inside it."""

import base64
import hashlib
import json
from functools import cache, partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from uace.contract.attributions import ClassAttribution
from uace.contract.jobs import Job, JobPage
from uace.contract.report import ClassResult, Importance
from uace_service.results import Attributions, Summary
from uace_service.stored_edits import SIDES, picture_name
from uace_service.web.reports import ReportReader

TOP = 15
# With more, a page opens at the class that the model predicts most, not at the first.
_FEW_CLASSES = 30
_CLASSES_OF_AN_EDIT = 8
_pages = Environment(
    loader=PackageLoader("uace_service.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_pages.filters["places"] = lambda value: "–" if value is None else f"{round(value, 2) + 0.0:.2f}"
_pages.globals |= {"sides": SIDES, "picture_name": picture_name, "as_json": partial(json.dumps, ensure_ascii=False)}


@cache
def _asset(name: str) -> str:
    return files("uace_service.web").joinpath("templates", name).read_text(encoding="utf-8")


def render(template: str, script_name: str | None = None, **values: Any) -> str:
    """Render a template as a page whose own policy lets only its one script run, and lets nothing be fetched."""
    script = _asset(script_name) if script_name else ""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return _pages.get_template(template).render(policy=policy, style=_asset("style.css"), script=script, **values)


def render_jobs(page: JobPage) -> str:
    return render("jobs.html", page=page)


def render_attribution(job: Job, found: Attributions) -> str:
    def strongest(result: ClassAttribution) -> list[dict[str, Any]]:
        tests, errors = {(test.row, test.column): test for test in result.tests}, result.standard_errors
        cells: list[dict[str, Any]] = [
            {
                "row": r,
                "column": c,
                "value": value,
                "error": errors[r][c] if errors else None,
                "test": tests.get((r, c)),
            }
            for r, row in enumerate(result.values)
            for c, value in enumerate(row)
        ]
        return sorted(cells, key=lambda cell: -abs(cell["value"]))[: max(5, len(tests))]

    pictures = [base64.b64encode(jpeg).decode() for jpeg in found.pictures]
    images = zip(found.report.images, pictures, strict=True)
    return render("attribution.html", job=job, report=found.report, images=images, strongest=strongest)


def render_report(reader: ReportReader, top: int | None) -> str:
    places: dict[str, int] = {}

    def row(entry: Importance) -> list[object]:
        """Pack an importance as `report.js` unpacks it. Four digits keep a thousand classes small."""
        numbers = (entry.score, entry.mean, *(entry.credible_interval or (None, None)))
        numbers += (entry.effect, *(entry.effect_interval or (None, None)))
        if reader.summary.performance:
            numbers += (entry.reliance, *entry.reliance_interval) if entry.reliance_interval else (None, None, None)
        rounded = [None if number is None else float(f"{number:.4g}") for number in numbers]
        return [places.setdefault(entry.concept, len(places)), entry.rank, entry.significant, *rounded]

    classes: dict[int, dict[str, Any]] = {}
    for method in reader.methods:
        for tables in reader.classes(method, top):
            for result in (ClassResult.model_validate(table.plain()) for table in tables):
                shown = classes.setdefault(result.index, {"index": result.index, "name": result.name, "methods": []})
                rows = list(map(row, result.importances))
                shown["methods"].append(
                    {
                        "name": method,
                        "r2": result.r2,
                        "explained": result.explained,
                        "total": result.total,
                        "rows": rows,
                    }
                )

    described = {concept["name"]: concept for concept in json.loads(reader.concepts_json())}
    concepts = [described[name] for name in places]
    names = {image for concept in concepts for images in concept["evidence"].values() for image in images}
    edits = reader.edits(top and min(top, _CLASSES_OF_AN_EDIT))
    findings = reader.findings()
    examples = _examples(reader.summary, {entry.concept for entry in findings if entry.kind == "edit"})
    evidence = [*examples.values(), *(entry.images + entry.other_images for entry in findings)]
    jpegs = reader.job.thumbnails(names.union(_pictures_of_reliance(reader.summary), *evidence))
    encoded = {name: base64.b64encode(jpeg).decode() for name, jpeg in jpegs.items()}
    gate = reader.summary.gate
    doubted = (
        check.class_index for rule in (gate.rules if gate else []) for check in rule.checks if check.verdict != "pass"
    )
    predicted = reader.summary.predicted
    commonest = max(classes, key=lambda index: predicted.get(index, 0)) if len(classes) > _FEW_CLASSES else None
    data = {
        "classes": list(classes.values()),
        "concepts": concepts,
        "synonyms": [[reader.names[at] for at in group] for group in reader.summary.groups],
        "pictures": [entry for entry in encoded.items() if entry[0] in names],
        "first": next((index for index in doubted if index in classes), commonest),
    }
    return render(
        "report.html",
        "report.js",
        reader=reader,
        job=reader.job,
        summary=reader.summary,
        data=data,
        title=reader.job.name or ("Audit" if reader.summary.discovery else "Explanation"),
        edits=edits,
        findings=findings,
        examples=examples,
        picture=lambda name: f"data:image/jpeg;base64,{encoded[name]}" if name in encoded else None,
    )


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
