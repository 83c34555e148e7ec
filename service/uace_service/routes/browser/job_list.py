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
    page = listing.page(
        backend.db, owner, statuses, [], cursor, _JOBS_A_PAGE, text=asked["q"], verdict=verdict, typed_tag=asked["tag"]
    )
    audits = listing.audits_among(backend.db, page.items)
    query = urlencode({name: value for name, value in asked.items() if value})
    choices: dict[str, Any] = {"statuses": get_args(Status), "verdicts": (*get_args(Verdict), "none")}
    return views.show(
        request, "jobs", owner, page=page, audits=audits, asked=asked, query=query, cursor=cursor, **choices
    )


@router.get("/app/compare")
async def compare_page(
    request: Request, owner: Owner, reading: Reading, job: Annotated[list[str], Query(default_factory=list)]
) -> Response:
    if len(job) != 2:
        raise UaceError("invalid_parameter", "Tick exactly two jobs to compare them.", "job")

    def job_url(job_id: str) -> str:
        return f"{views.root_of(request)}/app/jobs/{job_id}"

    def show() -> Response:
        return views.show(request, "comparison", owner, job_url=job_url, **comparison_values(*map(reading.job, job)))

    return await reading.run(show)


@router.get("/app/trend")
async def trend_page(request: Request, backend: BackendOf, owner: Owner, reading: Reading, tag: Typed) -> Response:
    def show() -> Response:
        page = listing.page(backend.db, owner, ["succeeded"], [], None, _JOBS_A_PAGE, "explanation", typed_tag=tag)
        jobs = page.items[::-1]
        gates = summaries.read_gates(backend.db, [job.id for job in jobs])
        return views.show(request, "trend", owner, tag=tag, jobs=len(jobs), trends=trends(jobs, gates))

    return await reading.run(show)
