"""A finished job as the content of a file, in each format that a user can save."""

from collections.abc import Iterable

from uace.contract.report import Top, top_limit
from uace.report import report_page, spreadsheet
from uace.report.npz import MeasurementsFile
from uace.report.reports import ReportReader, Selection, render_json
from uace.results.finished import FinishedJob
from uace.results.result_file import result_pieces


def export(
    job: FinishedJob, format: str, top: Top | None = None, selection: Selection | None = None
) -> Iterable[bytes]:
    """Return the file in pieces. Without `top`, HTML has each class's strongest concepts, and JSON and CSV have all."""
    if format == "npz":
        return MeasurementsFile(job)
    if format == "safetensors":
        return [job.repaired_head()]
    if format == "uace":
        return result_pieces(job)
    reader = ReportReader(job, selection or Selection())
    if format == "html":
        return [report_page.render_report(reader, report_page.TOP if top is None else top_limit(top)).encode()]
    render = render_json if format == "json" else spreadsheet.render_csv
    return (piece.encode() for piece in render(reader, None if top is None else top_limit(top)))
