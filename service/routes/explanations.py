"""Submitting, polling, reading and removing explanations."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from service import submission
from service.routes import forms
from service.routes.access import BackendOf, Owner
from service.routes.problems import declare
from service.routes.waiting import Waiting
from service.storage import storage_errors
from service.store import jobs, listing
from uace.contract.jobs import Job, JobPage, Status
from uace.contract.methods import Text
from uace.contract.options import PARTS

router = APIRouter(prefix="/explanations", tags=["explanations"], responses=declare(401, 403, 422, 503))

_FORM = {
    "model": "A checkpoint, an ONNX file or a zipped model folder.",
    "dataset": "A zip or tar of probe images.",
    "concepts": "Text with one concept a line, CSV, or a JSON array of strings.",
    "annotations": "A CSV with an `image` column and one column a concept, from 0 to 1.",
    "activations": "Instead of `model`: an .npz with `features` and `logits`.",
    "examples": "A zip or tar with one folder of example images for each concept that they define.",
}


@router.post(
    "",
    status_code=202,
    responses=declare(400, 413, 415, 429, 507),
    openapi_extra=forms.describe(_FORM, [], with_options=True),
)
async def submit_explanation(
    request: Request,
    response: Response,
    backend: BackendOf,
    owner: Owner,
    waiter: Waiting,
    idempotency_key: Annotated[
        str | None,
        Header(pattern=r"^[ -~]{1,255}$", description="A retry with the same key returns the same job."),
    ] = None,
) -> Job:
    """Queue a job. `Location` is where to poll it. `options.inputs` can stand in for any file."""
    async with forms.read_form(request, [*PARTS, "options"], backend.settings) as form:
        options = forms.parse_options(form.get("options"))
        uploads = {part: value.file for part in PARTS if isinstance(value := form.get(part), UploadFile)}
        job = await run_in_threadpool(submission.submit, backend, owner, uploads, options, idempotency_key)
    response.headers["Location"] = job.links.self
    return await waiter.settle(job)


@router.get("")
def list_explanations(
    backend: BackendOf,
    owner: Owner,
    status: Annotated[list[Status], Query(default_factory=list, description="Any of these.")],
    tag: Annotated[
        list[Text],
        Query(default_factory=list, max_length=50, description="All of these: `key` or `key=value`."),
    ],
    cursor: forms.Cursor = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> JobPage:
    """Your jobs, newest first."""
    return listing.page(backend.db, owner, status, tag, cursor, limit)


@router.get("/{id}", responses=declare(404))
async def get_explanation(id: str, waiter: Waiting) -> Job:
    """The job's status and progress, with `Retry-After` until it ends."""
    return await waiter.settle(await waiter.get(id))


@router.post("/{id}/cancel", responses=declare(404, 409))
def cancel_explanation(id: str, backend: BackendOf, owner: Owner) -> Job:
    """Stop a queued or running job."""
    return jobs.cancel(backend.db, owner, listing.get(backend.db, owner, id).id)


@router.delete("/{id}", status_code=204, responses=declare(404))
def delete_explanation(id: str, backend: BackendOf, owner: Owner) -> None:
    """Stop the job if need be, and remove it with its results and the files that only it has."""
    with storage_errors():
        jobs.delete(backend.db, backend.storage, owner, listing.get(backend.db, owner, id).id)
