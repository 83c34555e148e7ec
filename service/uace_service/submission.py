"""Turning the parts of a request into a queued job."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import BinaryIO

from uace.contract.jobs import Job
from uace.contract.options import ARTIFACT_ID, JobOptions, Options
from uace.contract.parts import Part
from uace.errors import UaceError
from uace.names import is_a_name
from uace.storage.blobs import key_of
from uace_service import logs, quota, webhooks
from uace_service.backend import Backend
from uace_service.kinds import KINDS
from uace_service.s3_inputs import fetch_input
from uace_service.settings import ServiceSettings
from uace_service.store import artifacts, jobs, listing
from uace_service.store.artifacts import Content


def submit(
    backend: Backend,
    owner: str,
    kind: str,
    uploads: Mapping[Part, BinaryIO],
    options: JobOptions,
    idempotency_key: str | None,
    file_names: Mapping[Part, str | None],
) -> Job:
    """Check the request and queue its job. `file_names` are only shown: a file's format is told from its content."""
    if both := sorted(uploads.keys() & options.inputs.keys()):
        detail = f"`{both[0]}` was sent as a file and named in `options.inputs`. Keep one."
        raise UaceError("conflicting_parts", detail, both[0])
    contents = {part: Content.of(file) for part, file in uploads.items()}
    fingerprint = _fingerprint(
        kind, {part: content.id for part, content in contents.items()}, options, backend.settings
    )
    with backend.db.connect() as connection:
        if earlier := listing.replay(connection, owner, idempotency_key, fingerprint):
            return earlier
        # With a key, leave this check to `jobs.create`: a concurrent retry of this request may have filled the queue.
        if idempotency_key is None:
            listing.check_queue_limit(connection, owner, backend.settings)

    if options.webhook is not None:
        webhooks.check_url(options.webhook, backend.settings)
    jobs.check_baselines(backend.db, owner, options)
    with ExitStack() as stack:
        for part, reference in options.inputs.items():
            contents[part] = _resolve(backend, owner, part, reference)
            stack.enter_context(contents[part].file)
        files = {part: content.file for part, content in contents.items()}
        options = KINDS[kind].admit(files, options, backend.settings)
        quota.stage(backend, owner, contents.values())
        submission = jobs.Submission(
            owner=owner,
            kind=kind,
            options=options,
            contents=contents,
            idempotency_key=idempotency_key,
            fingerprint=fingerprint,
            request_id=logs.context.get().get("request_id"),
            file_names={part: name[:200] for part, name in file_names.items() if name and is_a_name(name)},
        )
        job, is_new = jobs.create(backend.db, backend.blobs, submission, backend.settings)
    if is_new:
        backend.broker.publish([job.id])
    return job


def _fingerprint(kind: str, uploaded: dict[Part, str], options: JobOptions, settings: ServiceSettings) -> str:
    """Return a digest that is the same for the same request, whether a file is uploaded or named by its id.

    Defaults are left out, so that a release that adds an option still recognises a retry.
    """
    given = options.model_dump(mode="json", exclude_defaults=True) | {"inputs": options.inputs | uploaded}
    if not isinstance(options, Options):
        given["kind"] = kind  # Fingerprints that are already stored for explanations have none.
    elif "encoder" in options.model_fields_set and options.encoder != settings.default_encoder:
        # If the operator has changed the default encoder, asking for the built-in default is a different request.
        given["encoder"] = options.encoder
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()


def _resolve(backend: Backend, owner: str, part: Part, reference: str) -> Content:
    if reference.startswith("s3://"):
        # Copied now, so that the job explains what the URL held at submission.
        return Content.of(fetch_input(reference, part, backend.settings))
    if not re.fullmatch(ARTIFACT_ID, reference):
        detail = f"`inputs.{part}` must be an id from `POST /artifacts` (sha256:…) or an s3:// URL."
        raise UaceError("invalid_options", detail, "options")
    unknown = UaceError("unknown_artifact", f"{reference} is not here. Upload it with `POST /artifacts`.", part)
    size = artifacts.size_of(backend.db, backend.blobs, owner, reference)
    if size is None:
        raise unknown
    try:
        return Content(reference, size, backend.blobs.open(key_of(owner, reference)))
    except FileNotFoundError as error:
        raise unknown from error
