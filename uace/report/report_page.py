"""An explanation's report as an HTML page."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from jinja2.utils import htmlsafe_json_dumps

from uace.contract.discovery import Finding
from uace.names import place_of
from uace.report.class_data import ClassData
from uace.report.edit_examples import example_pictures, with_classes_in_rules
from uace.report.leading import opposite_class
from uace.report.links import unpassed_checks
from uace.report.overview import Overview, overview
from uace.report.pages import data_urls, render
from uace.report.reports import ReportReader
from uace.results.records import Summary
from uace.results.stored_edits import SWAP_PICTURES, StoredEdit, mask_picture_name, swap_picture_name

TOP = 15
_CLASSES_OF_AN_EDIT = 8


def render_report(reader: ReportReader, top: int | None) -> str:
    return "".join(report_pieces(reader, top))


def report_pieces(reader: ReportReader, top: int | None) -> Iterator[str]:
    """Yield the page with the class that it opens on, and then the other classes, which can take seconds to read."""
    summary = reader.summary
    found = overview(reader.job, reader)
    first, concept = _opening(reader, found)
    classes = ClassData(reader, top, first)
    opening = classes.load([first])
    data = {
        "classes": [
            (index, summary.classes[index], summary.predicted.get(index))
            for index in (reader.class_indices if opening["classes"] else [])
        ],
        "concepts": reader.names,
        "isMirrored": opposite_class(reader, first) is not None,
        "isUnreadable": found.unreadable is not None,
        "first": {"class": first, "concept": concept},
        "opening": opening,
    }
    page = render(
        "report.html",
        ["concept_table", "report"],
        reader=reader,
        job=reader.job,
        summary=summary,
        overview=found,
        data=data,
        **_evidence(reader, top),
    )
    start, *end = page.rpartition("</body>")
    yield start
    rest = htmlsafe_json_dumps(
        classes.load([index for index in reader.class_indices if index != first]), separators=(",", ":")
    )
    yield f'<script type="application/json" id="other-classes">{rest}</script>\n{"".join(end)}'


def _opening(reader: ReportReader, found: Overview) -> tuple[int, str | None]:
    """Return the class and the concept that the page opens on: those of a rule that did not pass, if there is one."""
    summary = reader.summary
    selected = [reader.names[at] for at in reader.concept_positions]
    for result in summary.gate.rules if summary.gate else []:
        for check in unpassed_checks(result):
            index = check.class_index
            if index is not None and index in reader.class_indices and summary.classes[index] == check.class_name:
                position = place_of(check.concept or "", selected)
                return index, None if position is None else selected[position]
    if found.leading:
        return found.leading[0].index, None
    return max(reader.class_indices, key=lambda index: summary.predicted.get(index, 0)), None


def _evidence(reader: ReportReader, top: int | None) -> dict[str, Any]:
    """Return the template's edits and findings, and `picture`, which gives each of their thumbnails."""
    summary = reader.summary
    findings = reader.findings()
    edits = [edit for at in range(len(summary.edits)) if not (edit := StoredEdit(reader.job, at)).standard]
    found = {entry.concept for entry in findings if entry.kind == "edit" and not entry.swaps}
    examples = {
        edit.name: example_pictures(StoredEdit(reader.job, at))
        for at, edit in enumerate(summary.edits)
        if edit.name in found or not edit.standard
    }
    swaps = {entry.concept: _swap_pictures(summary, entry) for entry in findings if entry.swaps}
    masks = [mask_picture_name(at) for at in range(len(summary.subject_masks.examples) if summary.subject_masks else 0)]

    names = {picture.thumbnail for example in chain(*examples.values()) for picture in example}
    names.update(masks, *chain(*swaps.values()), *(entry.images + entry.other_images for entry in findings))
    if summary.performance:
        names.update(mistake.image for mistake in summary.performance.mistakes)
    return {
        "own_edits": [with_classes_in_rules(reader, edit, top and min(top, _CLASSES_OF_AN_EDIT)) for edit in edits],
        "standard_edits": [edit for edit in reader.edits(1) if edit.standard] if summary.discovery else [],
        "findings": findings,
        "examples": examples,
        "swap_pictures": swaps,
        "mask_pictures": masks,
        "picture": data_urls(reader.job.thumbnails(names)).get,
    }


def _swap_pictures(summary: Summary, found: Finding) -> list[list[str]]:
    """Name the thumbnails of each example of a swap's finding."""
    edit = [edit.name for edit in summary.edits].index(found.concept)
    return [[swap_picture_name(edit, at, what) for what in SWAP_PICTURES] for at in range(len(found.swaps))]
