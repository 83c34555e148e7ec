"""One job's page, and what can be done to the job there."""

from contextlib import suppress
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from uace.errors import UaceError
from uace.report.overview import overview
from uace.storage.blobs import blob_errors
from uace_service import forgetting
from uace_service.routes import views
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.browser.posts import FORM
from uace_service.routes.read_limits import Reading
from uace_service.store import jobs, listing

router = APIRouter(prefix="/app/jobs/{id}")


@router.get("")
async def job_page(id: str, request: Request, backend: BackendOf, owner: Owner, reading: Reading) -> Response:
    job = await run_in_threadpool(listing.get, backend.db, owner, id)
    options, files = await run_in_threadpool(listing.request_of, backend.db, job)
    show = partial(views.show, request, "job", owner, job=job, options=options, files=files)
    if (job.kind, job.status) != ("explanation", "succeeded"):
        return show(overview=None)
    return await reading.run(lambda: show(overview=overview(reading.job(id))))


@router.post("/cancel", dependencies=FORM)
def cancel_page(id: str, request: Request, backend: BackendOf, owner: Owner) -> Response:
    job = listing.get(backend.db, owner, id)
    with suppress(UaceError):  # It has just ended, and its page says how.
        jobs.cancel(backend.db, owner, job.id)
    return views.go(request, f"/app/jobs/{job.id}")


@router.post("/clear", dependencies=FORM)
def clear_verdict(id: str, request: Request, backend: BackendOf, owner: Owner) -> Response:
    job = listing.get_succeeded(backend.db, owner, id, "explanation")
    jobs.set_gate(backend.db, owner, job.id, None)
    return views.go(request, f"/app/jobs/{job.id}")


@router.post("/delete", dependencies=FORM)
def delete_page(id: str, request: Request, backend: BackendOf, owner: Owner) -> Response:
    with blob_errors():
        forgetting.delete_job(backend, owner, listing.get(backend.db, owner, id).id)
    return views.go(request, "/")
