"""A finished attribution as JSON or as a page."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from uace.contract.attributions import AttributionReport
from uace.contract.jobs import Job
from uace.report.attribution_page import render_attribution
from uace.results.records import Attributions
from uace_service.backend import Backend
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.routes.read_limits import Reading
from uace_service.store import attributions, listing

router = APIRouter(prefix="/attributions", tags=["attributions"], responses=declare(401, 403, 404, 409, 422, 429, 503))


def _read(backend: Backend, owner: str, job_id: str) -> tuple[Job, Attributions]:
    with backend.db.connect() as connection:
        return listing.get_succeeded(connection, owner, job_id, "attribution"), attributions.read(connection, job_id)


@router.get("/{id}/report", response_model=AttributionReport)
async def get_attribution_report(id: str, backend: BackendOf, owner: Owner, reading: Reading) -> Response:
    """Get an attribution's report as JSON.

    The answer is 409 until the job has succeeded.
    """
    return await reading.answer(lambda: _read(backend, owner, id)[1].report)


@router.get("/{id}/report.html", response_class=HTMLResponse)
async def get_attribution_html(id: str, backend: BackendOf, owner: Owner, reading: Reading) -> Response:
    """Get an attribution's heat maps as one page that works offline."""
    return HTMLResponse(await reading.run(lambda: render_attribution(*_read(backend, owner, id))))
