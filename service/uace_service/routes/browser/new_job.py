"""Starting a job from a form. Its files are uploaded first, so a rejected form need not send them again."""

import io
import shutil
import zipfile
from importlib.resources import files
from tempfile import TemporaryFile
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from uace.contract.jobs import Artifact
from uace.contract.options import Options
from uace.errors import UaceError
from uace.inputs.admission.encoders import list_encoders
from uace.inputs.archive import open_files
from uace.storage.blobs import blob_errors
from uace_service import submission
from uace_service.backend import Backend
from uace_service.kinds import KINDS
from uace_service.routes import forms, views
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.browser.posts import FORM, UPLOAD, Fields
from uace_service.store import artifacts, listing
from uace_service.web import job_form, rule_form

router = APIRouter(prefix="/app")


@router.get("/new")
def new_job_page(
    request: Request, backend: BackendOf, owner: Owner, like: Annotated[str | None, Query(alias="from")] = None
) -> Response:
    kind = "explanation"
    fields = {"purpose": "audit", "encoder": backend.settings.default_encoder}
    if like:
        job = listing.get(backend.db, owner, like)
        options, inputs = listing.request_of(backend.db, job)
        if options.get("gates"):
            options["gates"] = rule_form.upgrade_stored(options["gates"])
        kind = job.kind
        fields = job_form.fields_of(KINDS[job.kind].options.parse(options), inputs)
    values: dict[str, Any] = {"kind": kind, "parts": KINDS[kind].parts, "encoders": list_encoders(backend.settings)}
    return views.show(request, "new", owner, fields=fields, is_again=bool(like), **values)


@router.post("/uploads", dependencies=UPLOAD)
async def upload_for_a_form(request: Request, backend: BackendOf, owner: Owner, as_zip: bool = False) -> Artifact:
    """Store a file for the form. Unlike an artifact, it is deleted with its job, or after an hour if it has none."""
    async with forms.read_form(request, ["file"], backend.settings) as form:
        if not isinstance(upload := form.get("file"), UploadFile):
            raise UaceError("missing_part", "No file arrived. Choose it again.", "file")
        return await run_in_threadpool(_stage, upload.file, as_zip, backend, owner)


def _stage(file: BinaryIO, as_zip: bool, backend: Backend, owner: str) -> Artifact:
    """Store the upload. `as_zip` converts it from a tar, because a model's folder must be a zip.

    The page sends a folder as a tar, since it can build one without reading the files.
    """
    with blob_errors(), TemporaryFile() as copy:
        if as_zip:
            with open_files(file, backend.settings, "model") as members, zipfile.ZipFile(copy, "w") as archive:
                for member in members:
                    with archive.open(zipfile.ZipInfo(member.name), "w", force_zip64=True) as packed:
                        shutil.copyfileobj((member.open and member.open()) or io.BytesIO(), packed)
            copy.flush()
        content = artifacts.Content.of(copy if as_zip else file)
        artifacts.stage(backend.db, backend.blobs, owner, content)
    return Artifact(id=content.id, size=content.size)


@router.post("/new", dependencies=FORM)
def start_job(request: Request, backend: BackendOf, owner: Owner, fields: Fields) -> dict[str, str]:
    name = fields["kind"] if fields.get("kind") in KINDS else "explanation"
    options, uploads = job_form.request_of(fields, KINDS[name].options, KINDS[name].parts)
    job = submission.submit(backend, owner, name, uploads, options, None)
    return {"page": f"{views.root_of(request)}/app/jobs/{job.id}"}


@router.post("/demo", dependencies=FORM)
def start_demo(request: Request, backend: BackendOf, owner: Owner) -> Response:
    given = {file.name.partition(".")[0]: file.read_bytes() for file in (files("uace_service.web") / "demo").iterdir()}
    options = Options.parse(given.pop("options").decode())
    uploads = {part: io.BytesIO(content) for part, content in given.items()}
    return views.go(request, f"/app/jobs/{submission.submit(backend, owner, 'explanation', uploads, options, None).id}")
