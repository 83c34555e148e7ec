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
    classes: Annotated[
        list[str], Query(default_factory=list, alias="class", description="Keep these classes, by name or index.")
    ],
    class_index: Annotated[
        list[int], Query(default_factory=list, description="Keep these classes by index, if their names are numbers.")
    ],
    concept: Annotated[list[str], Query(default_factory=list, description="Keep these concepts.")],
    method: Annotated[list[str], Query(default_factory=list, description="Keep these methods.")],
) -> ReportReader:
    return await reading.run(lambda: ReportReader(reading.job(id), Selection(classes, class_index, concept, method)))


Reader = Annotated[ReportReader, Depends(_reader)]


@router.get("/explanations/{id}/report", response_model=Report, responses=_READ_ERRORS)
async def get_report(reader: Reader, reading: Reading, top: forms.TopQuery = "25") -> Response:
    """Get the report as JSON.

    The answer is 409 until the job has succeeded. `top` keeps each class's largest absolute scores, and each edit's
    largest effects. Filters can be repeated, as in `?class=cat&class=dog`, and never change a rank.
    """
    return StreamingResponse(reading.stream(render_json(reader, forms.parse_top(top))), media_type="application/json")


@router.get("/explanations/{id}/report.csv", response_class=CsvResponse, status_code=200, responses=_READ_ERRORS)
async def get_report_csv(reader: Reader, reading: Reading, top: forms.TopQuery = "all") -> Response:
    """Get the importances as a table for spreadsheets.

    It has one row for each method, class and concept, and none for edits or findings. It is UTF-8 with a byte order
    mark. A name that starts with `=`, `+`, `-` or `@` gets an apostrophe in front, so that no spreadsheet runs it.
    Programs should therefore read the JSON.
    """
    download = {"Content-Disposition": f'attachment; filename="uace-{reader.job.id}.csv"'}
    return CsvResponse(reading.stream(spreadsheet.render_csv(reader, forms.parse_top(top))), headers=download)


@router.get("/explanations/{id}/report.html", response_class=HTMLResponse, responses=_READ_ERRORS)
async def get_report_html(reader: Reader, reading: Reading, top: forms.TopQuery = str(report_page.TOP)) -> Response:
    """Get the report as one page that works offline.

    The page holds about 10,000 rows, for the commonest classes, and says how to get the others. It has thumbnails of
    your images, so share it only with people who may see the dataset.
    """
    pieces = report_page.report_pieces(reader, forms.parse_top(top))
    start = await reading.run(lambda: next(pieces))  # Before streaming, so that an error can still set the status.
    return StreamingResponse(reading.stream(chain([start], pieces)), media_type="text/html")


@router.get(
    "/explanations/{id}/measurements.npz", response_class=BinaryResponse, status_code=200, responses=_READ_ERRORS
)
async def get_measurements(id: str, reading: Reading) -> Response:
    """Get each image's values, for your own analysis.

    The file opens with `numpy.load`, and is enough to compute any effect again. Its numbers are float32. For N images,
    K concepts and L logits, it has these arrays:

    | Array | Shape | Content |
    | --- | --- | --- |
    | `images` | N | The names of the images that were used, which are not in the archive's order |
    | `clusters` | N | A number that is the same for images that are not independent of each other |
    | `fitted` | N | Whether the methods were fitted on the image. They use one image of each cluster |
    | `concepts` | K | The concepts, in the report's order |
    | `logits` | N×L | Every class's logit, not centred. Jobs of early releases have NaN for unreported classes |
    | `labels` | N | The true class indices, if there are labels. N×L for a multi-label model |
    | `similarities` | N×K | The encoder's scores, unless the concept source is `annotations` |
    | `annotations` | N×K | Your annotations, if you sent any. NaN for a concept that has none |
    """
    file = await reading.run(lambda: MeasurementsFile(reading.job(id)))
    return BinaryResponse(
        reading.stream(file), headers={"Content-Disposition": f'attachment; filename="uace-{id}.npz"'}
    )


@router.get("/explanations/{id}/result.uace", response_class=BinaryResponse, status_code=200, responses=_READ_ERRORS)
async def get_result(id: str, reading: Reading) -> Response:
    """Download the whole job as a result file.

    `uace.load`, `uace gate`, `uace compare` and `uace report` open it with no service.
    """
    rest = result_pieces(await reading.run(lambda: reading.job(id)))
    start = await reading.run(lambda: next(rest))  # Before streaming, so that an error can still set the status.
    download = {"Content-Disposition": f'attachment; filename="uace-{id}.uace"'}
    return BinaryResponse(reading.stream(chain([start], rest)), headers=download)


@router.get(
    "/explanations/{id}/repair.safetensors", response_class=BinaryResponse, status_code=200, responses=_READ_ERRORS
)
async def get_repair(id: str, reading: Reading) -> Response:
    """Download the repaired last layer.

    Its tensors have the checkpoint's own key names. The answer is 404 if the repair does not help.
    """
    head = await reading.run(lambda: reading.job(id).repaired_head())
    return BinaryResponse([head], headers={"Content-Disposition": f'attachment; filename="uace-{id}.safetensors"'})
