"""Reading jobs. Another owner's job is reported as not found."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from uace.contract.jobs import Job, JobPage, Links, Status
from uace.contract.parts import Part
from uace.errors import UaceError
from uace_service.settings import ServiceSettings
from uace_service.store.database import first_row
from uace_service.store.tables import job_inputs, job_tags, jobs

# Polling must not fetch the options, which may hold thousands of class names.
_SHOWN = sa.select(*(column for column in jobs.c if column.name != "options"))
_ONE = _SHOWN.where(jobs.c.owner == sa.bindparam("owner"), jobs.c.id == sa.bindparam("id"))


def to_job(row: sa.Row[Any]) -> Job:
    return Job.model_validate({**row._asdict(), "links": Links.of(row.kind, row.id)})


def owned(owner: str, job_id: str) -> sa.ColumnElement[bool]:
    return (jobs.c.owner == owner) & (jobs.c.id == job_id)


def get(db: sa.Engine | sa.Connection, owner: str, job_id: str, kind: str | None = None) -> Job:
    row = first_row(db, _ONE, owner=owner, id=job_id) if job_id.isprintable() else None
    if row is None or kind not in (None, row.kind):
        raise UaceError("not_found", f"There is no such {kind or 'job'}. `GET /{kind or 'job'}s` lists yours.", "id")
    return to_job(row)


def get_succeeded(db: sa.Engine | sa.Connection, owner: str, job_id: str, kind: str) -> Job:
    """Return the job if it has succeeded. Otherwise raise `report_not_ready`, with advice on what to do."""
    job = get(db, owner, job_id, kind)
    if job.status != "succeeded":
        if job.status == "cancelled":
            advice = "Submit it again."
        elif job.error:
            advice = job.error.detail
        else:
            advice = "Poll it until it has succeeded."
        raise UaceError(
            "report_not_ready", f"The status of job {job.id} is `{job.status}`, so it has no report. {advice}"
        )
    return job


def check_baseline(db: sa.Engine | sa.Connection, owner: str, job_id: str) -> None:
    """Raise unless the job can be a rule's baseline: an explanation that has succeeded, or is queued or running."""
    row = first_row(db, _ONE, owner=owner, id=job_id)
    row = row if row and row.kind == "explanation" else None
    if row is None or row.status in ("failed", "cancelled"):
        cause = f"has the status `{row.status}`" if row else "does not exist"
        raise UaceError("unknown_baseline", f"The baseline {job_id!r} {cause}. Give the id of another job.", "rules")


def page(
    db: sa.Engine,
    owner: str,
    statuses: Sequence[Status],
    tags: Sequence[str],
    cursor: str | None,
    limit: int,
    kind: str | None = None,
    *,
    text: str = "",
    verdict: str = "",
) -> JobPage:
    """Return a page of the owner's jobs, newest first. Each of `tags` is `key` or `key=value`, and all must hold.

    `text` is part of a name, or the start of an id.
    """
    query = _SHOWN.where(jobs.c.owner == owner).order_by(jobs.c.number.desc()).limit(limit + 1)
    if kind:
        query = query.where(jobs.c.kind == kind)
    if statuses:
        query = query.where(jobs.c.status.in_(statuses))
    if text:
        query = query.where(jobs.c.name.icontains(text, autoescape=True) | jobs.c.id.startswith(text, autoescape=True))
    if verdict:
        query = query.where(jobs.c.verdict.is_(None) if verdict == "none" else jobs.c.verdict == verdict)
    if cursor:
        query = query.where(jobs.c.number < int(cursor))
    for tag in tags:
        key, has_value, value = tag.partition("=")
        tagged = sa.exists().where(job_tags.c.job_id == jobs.c.id, job_tags.c.key == key)
        query = query.where(tagged.where(job_tags.c.value == value) if has_value else tagged)
    with db.connect() as connection:
        rows = connection.execute(query).all()
    next_cursor = str(rows[limit - 1].number) if len(rows) > limit else None
    return JobPage(items=[to_job(row) for row in rows[:limit]], next_cursor=next_cursor)


def request_of(db: sa.Engine, job: Job) -> tuple[dict[str, Any], dict[Part, str]]:
    """Return the job's validated options, and the artifact id of each input file by its name, such as `model`."""
    with db.connect() as connection:
        options = connection.scalar(sa.select(jobs.c.options).where(jobs.c.id == job.id))
        return options or {}, inputs_of(connection, job.id)


def inputs_of(connection: sa.Connection, job_id: str) -> dict[Part, str]:
    """Return the artifact id of each of a job's files."""
    query = sa.select(job_inputs).where(job_inputs.c.job_id == job_id).order_by(job_inputs.c.part)
    return {row.part: row.artifact_id for row in connection.execute(query)}


def replay(connection: sa.Connection, owner: str, idempotency_key: str | None, fingerprint: str) -> Job | None:
    """Return the job with this idempotency key, if any. Raise if it was submitted with other files or options."""
    if idempotency_key is None:
        return None
    row = connection.execute(_SHOWN.where(jobs.c.owner == owner, jobs.c.idempotency_key == idempotency_key)).first()
    if row and row.fingerprint != fingerprint:
        detail = f"This Idempotency-Key was used for job {row.id}, with other files or options. Use a new key."
        raise UaceError("idempotency_key_reused", detail, "Idempotency-Key")
    return to_job(row) if row else None


def check_queue_limit(connection: sa.Connection, owner: str, settings: ServiceSettings) -> None:
    """Raise if the owner's queue is full."""
    queued = sa.select(sa.func.count()).where(jobs.c.owner == owner, jobs.c.status == "queued")
    if connection.execute(queued).scalar_one() >= settings.max_queued_jobs:
        raise UaceError(
            "queue_full",
            f"You have {settings.max_queued_jobs} jobs queued, which is the limit (UACE_MAX_QUEUED_JOBS). "
            "Wait for one to start, or cancel one.",
        )
