"""Routes for artifacts: files that are uploaded once, and then used by id in any number of jobs."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from uace.contract.jobs import Artifact
from uace.contract.options import ARTIFACT_ID
from uace.errors import UaceError
from uace.storage.blobs import blob_errors
from uace_service import quota
from uace_service.backend import Backend
from uace_service.routes import forms
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.problems import declare
from uace_service.store import artifacts, spare_room

router = APIRouter(prefix="/artifacts", tags=["artifacts"], responses=declare(401, 403, 422, 503))


@router.post(
    "",
    status_code=201,
    responses=declare(400, 413, 415, 507),
    openapi_extra=forms.describe({"file": "Any input."}, ["file"]),
)
async def upload_artifact(request: Request, response: Response, backend: BackendOf, owner: Owner) -> Artifact:
    """Upload a file to use in many jobs.

    Give its id, which is its SHA-256, in `options.inputs`. The file outlives the jobs that use it.
    """
    async with forms.read_form(request, ["file"], backend.settings) as form:
        if not isinstance(upload := form.get("file"), UploadFile):
            raise UaceError("missing_part", "The `file` part is missing. With curl, `-F file=@path`.", "file")
        content = await run_in_threadpool(artifacts.Content.of, upload.file)
        await run_in_threadpool(quota.stage, backend, owner, [content])
        await run_in_threadpool(artifacts.keep, backend.db, backend.blobs, owner, content)
    response.headers["Location"] = f"{backend.settings.path_prefix}/artifacts/{content.id}"
    return Artifact(id=content.id, size=content.size)


def _check_exists(backend: Backend, owner: str, artifact_id: str) -> None:
    well_formed = re.fullmatch(ARTIFACT_ID, artifact_id)
    if not well_formed or artifacts.size_of(backend.db, backend.blobs, owner, artifact_id) is None:
        raise UaceError("not_found", "There is no such artifact. Upload it with `POST /artifacts`.", "id")


@router.head("/{id}", response_class=Response, responses=declare(404))
def check_artifact(id: str, backend: BackendOf, owner: Owner) -> Response:
    """Check whether the service has a file, so that you need not send it again."""
    with blob_errors():
        _check_exists(backend, owner, id)
    return Response()


@router.delete("/{id}", status_code=204, responses=declare(404, 409))
def delete_artifact(id: str, backend: BackendOf, owner: Owner) -> None:
    """Delete an uploaded file that no job uses."""
    with blob_errors(), spare_room.borrowed(backend.db):
        _check_exists(backend, owner, id)
        artifacts.delete(backend.db, backend.blobs, owner, id)
