"""Starting a job from a form. Its files are uploaded first, so a rejected form need not send them again."""

import hashlib
import io
import json
import re
import shutil
import zipfile
from contextlib import suppress
from importlib.resources import files
from tempfile import TemporaryFile
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from uace.contract.jobs import Artifact, Job
from uace.contract.options import ARTIFACT_ID, Options
from uace.errors import UaceError
from uace.inputs.admission.encoders import list_encoders
from uace.inputs.archive import open_files
from uace.inputs.text import read_text
from uace.storage.blobs import blob_errors, key_of
from uace_service import quota, submission
from uace_service.backend import Backend
from uace_service.kinds import KINDS
from uace_service.routes import forms, views
from uace_service.routes.access import BackendOf, Owner
from uace_service.routes.browser.posts import FORM, UPLOAD, Fields
from uace_service.store import artifacts, listing, summaries
from uace_service.web import job_form, rule_form

router = APIRouter(prefix="/app")
_MOST_BYTES_TO_EDIT = 200_000


@router.get("/new")
def new_job_page(
    request: Request, backend: BackendOf, owner: Owner, like: Annotated[str | None, Query(alias="from")] = None
) -> Response:
    job = listing.get(backend.db, owner, like) if like else None
    kind = job.kind if job else "explanation"
    return views.show(
        request,
        "new",
        owner,
        fields=_fields_like(backend, owner, job) if job else {"purpose": "audit"},
        is_again=job is not None,
        kind=kind,
        parts=KINDS[kind].parts,
        encoders=[encoder.name for encoder in list_encoders(backend.settings)],
        default_encoder=backend.settings.default_encoder,
    )


def _fields_like(backend: Backend, owner: str, job: Job) -> dict[str, str]:
    """Return the fields that ask for the same job again, with the rules that gave it its verdict."""
    options, inputs = listing.request_of(backend.db, job)
    if job.kind == "explanation":
        options["gates"] = rule_form.own_rules(summaries.read_gates(backend.db, [job.id]).get(job.id), options)
    fields = job_form.fields_of(KINDS[job.kind].options.parse(options))
    for part, file in inputs.items():
        fields[part] = file.id
        fields[f"{part}_name"] = file.name or ""
    if text := _concept_text(backend, owner, fields.get("concepts", "")):
        fields["concept_lines"] = text
        fields["earlier_concepts"] = fields.pop("concepts")
        fields["earlier_concepts_name"] = fields.pop("concepts_name")
    return fields


def _concept_text(backend: Backend, owner: str, artifact_id: str) -> str:
    """Return a stored concept list as a text box holds it, or nothing if the file is gone, large or not text."""
    if not re.fullmatch(ARTIFACT_ID, artifact_id):
        return ""
    with blob_errors():
        size = artifacts.size_of(backend.db, backend.blobs, owner, artifact_id)
        if size is None or size > _MOST_BYTES_TO_EDIT:
            return ""
        key = key_of(owner, artifact_id)
        with suppress(UaceError), backend.blobs.open(key) as file, read_text(file, "concepts") as text:
            return text.read().strip()
    return ""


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
        quota.stage(backend, owner, [content])
    return Artifact(id=content.id, size=content.size)


@router.post("/new", dependencies=FORM)
async def start_job(request: Request, backend: BackendOf, owner: Owner, fields: Fields) -> Response:
    job = await request.app.state.submission_threads.run(owner, lambda: _submit(backend, owner, fields))
    return views.go(request, f"/app/jobs/{job.id}")


def _submit(backend: Backend, owner: str, fields: dict[str, str]) -> Job:
    # The fields include an id of the page, so the same form sent again, as after Back, leads to the same job.
    key = "app-" + hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    name = fields["kind"] if fields.get("kind") in KINDS else "explanation"
    uploads = {}
    if typed := fields.get("concept_lines", "").replace("\r\n", "\n").strip():
        if "concepts" in fields:
            raise UaceError("conflicting_parts", "Type the concepts or choose a file of them, not both.", "concepts")
        if typed == _concept_text(backend, owner, fields.get("earlier_concepts", "")):
            fields["concepts"] = fields["earlier_concepts"]
            fields["concepts_name"] = fields.get("earlier_concepts_name", "")
        else:
            uploads["concepts"] = io.BytesIO(typed.encode())
    parts = KINDS[name].parts
    options = job_form.options_of(fields, KINDS[name].options, parts)
    file_names = {part: fields.get(f"{part}_name") for part in parts}
    with blob_errors():
        return submission.submit(backend, owner, name, uploads, options, key, file_names)


@router.post("/demo", dependencies=FORM)
def start_demo(request: Request, backend: BackendOf, owner: Owner) -> Response:
    """Start the demo's job or, if the owner has it already, go to it."""
    given = {file.name.partition(".")[0]: file for file in (files("uace_service.web") / "demo").iterdir()}
    options = Options.parse(given.pop("options").read_text())
    uploads = {part: io.BytesIO(file.read_bytes()) for part, file in given.items()}
    file_names = {part: file.name for part, file in given.items()}
    with blob_errors():
        job = submission.submit(backend, owner, "explanation", uploads, options, "app-demo", file_names)
    return views.go(request, f"/app/jobs/{job.id}")
