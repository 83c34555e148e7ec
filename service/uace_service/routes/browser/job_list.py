"""The pages about several jobs: the list, a comparison of two, and the rule results over time of jobs with a tag."""

from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from uace.contract.jobs import Status, Verdict
from uace.errors import UaceError
from uace.report.comparison_page import comparison_values
from uace_service.routes import forms, views
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.read_limits import Reading
from uace_service.store import listing, summaries
from uace_service.web.trends import trends

router = APIRouter()
Typed = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00-\x1f]*$")]
_JOBS_A_PAGE = 50


@router.get("/")
def list_jobs_page(
    request: Request,
    backend: BackendOf,
    owner: Owner,
    q: Typed = "",
    status: Status | Literal[""] = "",
    verdict: Verdict | Literal["none", ""] = "",
    tag: Typed = "",
    cursor: forms.Cursor = None,
) -> Response:
    asked = {"q": q.strip(), "status": status, "verdict": verdict, "tag": tag.strip()}
    statuses = [status] if status else []
    tags = [asked["tag"]] if asked["tag"] else []
    page = listing.page(backend.db, owner, statuses, tags, cursor, _JOBS_A_PAGE, text=asked["q"], verdict=verdict)
    query = urlencode({name: value for name, value in asked.items() if value})
    choices: dict[str, Any] = {"statuses": get_args(Status), "verdicts": (*get_args(Verdict), "none")}
    return views.show(request, "jobs", owner, page=page, asked=asked, query=query, cursor=cursor, **choices)


@router.get("/app/compare")
async def compare_page(
    request: Request, owner: Owner, reading: Reading, job: Annotated[list[str], Query(default_factory=list)]
) -> Response:
    if len(job) != 2:
        raise UaceError("invalid_parameter", "Tick exactly two jobs to compare them.", "job")
    return await reading.run(
        lambda: views.show(request, "comparison", owner, **comparison_values(*map(reading.job, job)))
    )


@router.get("/app/trend")
async def trend_page(request: Request, backend: BackendOf, owner: Owner, reading: Reading, tag: Typed) -> Response:
    def show() -> Response:
        jobs = listing.page(backend.db, owner, ["succeeded"], [tag], None, _JOBS_A_PAGE, "explanation").items[::-1]
        gates = summaries.read_gates(backend.db, [job.id for job in jobs])
        return views.show(request, "trend", owner, tag=tag, jobs=len(jobs), trends=trends(jobs, gates))

    return await reading.run(show)
