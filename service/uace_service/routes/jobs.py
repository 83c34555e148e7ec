"""Submitting, polling and removing jobs. Explanations and attributions have the same routes."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from uace.contract.jobs import Job, JobPage, Kind, Status
from uace.contract.methods import Text
from uace.contract.options import Part
from uace.errors import UaceError
from uace_service import submission
from uace_service.blobs import blob_errors
from uace_service.routes import forms
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.routes.waiting import Waiting
from uace_service.store import jobs, listing

_MODEL = "A checkpoint, an ONNX file or a zipped model folder."
_EXPLANATION: dict[Part, str] = {
    "model": _MODEL,
    "dataset": "A zip or tar of probe images.",
    "concepts": "Text with one concept a line, CSV, or a JSON array of strings.",
    "annotations": "A CSV with an `image` column and one column a concept, from 0 to 1.",
    "activations": "Instead of `model`: an .npz with `features` and `logits`.",
    "examples": "A zip or tar with one folder of example images for each concept that they define.",
}
_ATTRIBUTION: dict[Part, str] = {
    "model": _MODEL,
    "dataset": "A zip or tar of the images to explain.",
    "background": "A zip or tar of images that stand in for absent regions.",
}


def _router(kind: Kind, parts: Mapping[Part, str]) -> APIRouter:
    router = APIRouter(prefix=f"/{kind}s", tags=[f"{kind}s"], responses=declare(401, 403, 422, 503))
    form = forms.describe({str(part): text for part, text in parts.items()}, [], jobs.OPTIONS[kind].__name__)

    @router.post(
        "", name=f"submit_{kind}", status_code=202, responses=declare(400, 413, 415, 429, 507), openapi_extra=form
    )
    async def submit(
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
        async with forms.read_form(request, [*parts, "options"], backend.settings) as sent:
            options = jobs.OPTIONS[kind].parse(forms.options_text(sent.get("options")))
            if stray := sorted(options.inputs.keys() - parts.keys()):
                raise UaceError("unknown_part", f"An {kind} has no `{stray[0]}`. Take it out of `inputs`.", "options")
            uploads = {part: value.file for part in parts if isinstance(value := sent.get(part), UploadFile)}
            job = await run_in_threadpool(submission.submit, backend, owner, uploads, options, idempotency_key)
        response.headers["Location"] = job.links.self
        return await waiter.settle(job)

    @router.get("", name=f"list_{kind}s")
    def list_jobs(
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
        return listing.page(backend.db, owner, status, tag, cursor, limit, kind)

    @router.get("/{id}", name=f"get_{kind}", responses=declare(404))
    async def get(id: str, waiter: Waiting) -> Job:
        """The job's status and progress, with `Retry-After` until it ends."""
        return await waiter.settle(await waiter.get(id, kind))

    @router.post("/{id}/cancel", name=f"cancel_{kind}", responses=declare(404, 409))
    def cancel(id: str, backend: BackendOf, owner: Owner) -> Job:
        """Stop a queued or running job."""
        return jobs.cancel(backend.db, owner, listing.get(backend.db, owner, id, kind).id)

    @router.delete("/{id}", name=f"delete_{kind}", status_code=204, responses=declare(404))
    def delete(id: str, backend: BackendOf, owner: Owner) -> None:
        """Stop the job if need be, and remove it with its results and the files that only it has."""
        with blob_errors():
            jobs.delete(backend.db, backend.blobs, owner, listing.get(backend.db, owner, id, kind).id)

    return router


router = APIRouter()
router.include_router(_router("explanation", _EXPLANATION))
router.include_router(_router("attribution", _ATTRIBUTION))
