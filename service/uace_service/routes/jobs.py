"""Submitting, polling and removing jobs. Every kind has the same routes."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from starlette.datastructures import UploadFile

from uace.contract.jobs import Job, JobPage, Status
from uace.contract.methods import Text
from uace.errors import UaceError
from uace.storage.blobs import blob_errors
from uace_service import forgetting, submission
from uace_service.kinds import KINDS, JobKind
from uace_service.routes import forms
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.routes.waiting import Waiting
from uace_service.store import jobs, listing

_ANY_ROUTE = declare(401, 403, 422, 503)


def _listing_routes(router: APIRouter, kind: str | None) -> None:
    """Add the routes that list jobs and poll a job, for one `kind` of job or, with None, for every kind."""

    @router.get("", name=f"list_{kind or 'job'}s")
    def list_jobs(
        backend: BackendOf,
        owner: Owner,
        status: Annotated[list[Status], Query(default_factory=list, description="Keep jobs with any of these.")],
        tag: Annotated[
            list[Text],
            Query(
                default_factory=list, max_length=50, description="Keep jobs with all of these: `key` or `key=value`."
            ),
        ],
        cursor: forms.Cursor = None,
        limit: Annotated[int, Query(ge=1, le=500, description="The most jobs on one page.")] = 50,
    ) -> JobPage:
        """List your jobs, newest first."""
        page = listing.page(backend.db, owner, status, tag, cursor, limit, kind)
        return page.model_copy(update={"items": [job.under(backend.settings.path_prefix) for job in page.items]})

    @router.get("/{id}", name=f"get_{kind or 'job'}", responses=declare(404))
    async def get(id: str, waiter: Waiting) -> Job:
        """Get a job's status and progress.

        Until the job ends, the answer has a `Retry-After` header.
        """
        return await waiter.settle(await waiter.get(id, kind))


def _router(name: str, kind: JobKind) -> APIRouter:
    router = APIRouter(prefix=f"/{name}s", tags=[f"{name}s"], responses=_ANY_ROUTE)
    parts = kind.parts
    form = forms.describe({part: about.description for part, about in parts.items()}, [], kind.options.__name__)

    @router.post(
        "", name=f"submit_{name}", status_code=202, responses=declare(400, 413, 415, 429, 507), openapi_extra=form
    )
    async def submit(
        request: Request,
        response: Response,
        backend: BackendOf,
        owner: Owner,
        waiter: Waiting,
        idempotency_key: Annotated[
            str | None,
            Header(pattern=r"^[ -~]{1,255}$", description="Makes a retry safe: the same key gives the same job."),
        ] = None,
    ) -> Job:
        """Queue a job.

        The `Location` header says where to poll it. `options.inputs` can stand in for any file.
        """

        def queue(sent: Mapping[str, UploadFile | str]) -> Job:
            options = kind.options.parse(forms.options_text(sent.get("options")))
            if stray := sorted(options.inputs.keys() - parts.keys()):
                raise UaceError("unknown_part", f"No {name} has a `{stray[0]}`. Take it out of `inputs`.", "options")
            files = {part: value for part in parts if isinstance(value := sent.get(part), UploadFile)}
            uploads = {part: upload.file for part, upload in files.items()}
            file_names = {part: upload.filename for part, upload in files.items() if upload.filename != part}
            return submission.submit(backend, owner, name, uploads, options, idempotency_key, file_names)

        async with forms.read_form(request, [*parts, "options"], backend.settings) as sent:
            job = await request.app.state.submission_threads.run(owner, lambda: queue(sent))
        response.headers["Location"] = backend.settings.path_prefix + job.links.self
        return await waiter.settle(job)

    _listing_routes(router, name)

    @router.post("/{id}/cancel", name=f"cancel_{name}", responses=declare(404, 409))
    def cancel(id: str, backend: BackendOf, owner: Owner) -> Job:
        """Stop a queued or running job."""
        job = jobs.cancel(backend.db, owner, listing.get(backend.db, owner, id, name).id)
        return job.under(backend.settings.path_prefix)

    @router.delete("/{id}", name=f"delete_{name}", status_code=204, responses=declare(404, 409))
    def delete(id: str, backend: BackendOf, owner: Owner) -> None:
        """Delete a job.

        This stops it if it is running, and removes its results and the files that no other job has. The answer is 409
        while an unfinished job has it as a baseline.
        """
        with blob_errors():
            forgetting.delete_job(backend, owner, listing.get(backend.db, owner, id, name).id)

    return router


def _all_routes() -> APIRouter:
    router = APIRouter()
    any_kind = APIRouter(prefix="/jobs", tags=["jobs"], responses=_ANY_ROUTE)
    for name, kind in KINDS.items():
        router.include_router(_router(name, kind))
    _listing_routes(any_kind, None)
    router.include_router(any_kind)
    return router


router = _all_routes()
