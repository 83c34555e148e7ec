"""A finished explanation as JSON, CSV, a page or arrays."""

from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse

from uace.contract.report import Report
from uace.report import report_page, spreadsheet
from uace.report.npz import MeasurementsFile
from uace.report.reports import ReportReader, Selection, render_json
from uace.results.result_file import result_pieces
from uace_service.routes import forms
from uace_service.routes.problems import declare
from uace_service.routes.read_limits import Reading

router = APIRouter(tags=["reports"], responses=declare(401, 403, 422, 503))
_READ_ERRORS = declare(404, 409, 429)


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


class BinaryResponse(StreamingResponse):
    media_type = "application/octet-stream"


async def _reader(
    id: str,
    reading: Reading,
    classes: Annotated[list[str], Query(default_factory=list, alias="class", description="Names or indices.")],
    class_index: Annotated[list[int], Query(default_factory=list, description="For names that are numbers.")],
    concept: Annotated[list[str], Query(default_factory=list)],
    method: Annotated[list[str], Query(default_factory=list)],
) -> ReportReader:
    return await reading.run(lambda: ReportReader(reading.job(id), Selection(classes, class_index, concept, method)))


Reader = Annotated[ReportReader, Depends(_reader)]


@router.get("/explanations/{id}/report", response_model=Report, responses=_READ_ERRORS)
async def get_report(reader: Reader, reading: Reading, top: forms.TopQuery = "25") -> Response:
    """Each class's concept importances. 409 until the job has succeeded."""
    return StreamingResponse(reading.stream(render_json(reader, forms.parse_top(top))), media_type="application/json")


@router.get("/explanations/{id}/report.csv", response_class=CsvResponse, status_code=200, responses=_READ_ERRORS)
async def get_report_csv(reader: Reader, reading: Reading, top: forms.TopQuery = "all") -> Response:
    """The report as CSV, with one row an importance, for spreadsheets."""
    download = {"Content-Disposition": f'attachment; filename="uace-{reader.job.id}.csv"'}
    return CsvResponse(reading.stream(spreadsheet.render_csv(reader, forms.parse_top(top))), headers=download)


@router.get("/explanations/{id}/report.html", response_class=HTMLResponse, responses=_READ_ERRORS)
async def get_report_html(reader: Reader, reading: Reading, top: forms.TopQuery = str(report_page.TOP)) -> Response:
    """The report as one self-contained page."""
    pieces = report_page.report_pieces(reader, forms.parse_top(top))
    start = await reading.run(lambda: next(pieces))  # Before streaming, so that an error can still set the status.
    return StreamingResponse(reading.stream(chain([start], pieces)), media_type="text/html")


@router.get(
    "/explanations/{id}/measurements.npz", response_class=BinaryResponse, status_code=200, responses=_READ_ERRORS
)
async def get_measurements(id: str, reading: Reading) -> Response:
    """What the statistics ran on: `images`, `concepts`, `logits`, any `labels`, `similarities`, `annotations`."""
    file = await reading.run(lambda: MeasurementsFile(reading.job(id)))
    return BinaryResponse(
        reading.stream(file), headers={"Content-Disposition": f'attachment; filename="uace-{id}.npz"'}
    )


@router.get("/explanations/{id}/result.uace", response_class=BinaryResponse, status_code=200, responses=_READ_ERRORS)
async def get_result(id: str, reading: Reading) -> Response:
    """The whole job as one file, which `uace.load`, `uace gate` and `uace compare` open with no service."""
    rest = result_pieces(await reading.run(lambda: reading.job(id)))
    start = await reading.run(lambda: next(rest))  # Before streaming, so that an error can still set the status.
    download = {"Content-Disposition": f'attachment; filename="uace-{id}.uace"'}
    return BinaryResponse(reading.stream(chain([start], rest)), headers=download)


@router.get(
    "/explanations/{id}/repair.safetensors", response_class=BinaryResponse, status_code=200, responses=_READ_ERRORS
)
async def get_repair(id: str, reading: Reading) -> Response:
    """The last layer that `options.repair` refitted, under the checkpoint's own key names."""
    head = await reading.run(lambda: reading.job(id).repaired_head())
    return BinaryResponse([head], headers={"Content-Disposition": f'attachment; filename="uace-{id}.safetensors"'})
