"""Reading jobs. To anyone but its owner, a job does not exist."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from uace.contract.jobs import Job, JobPage, Links, Status
from uace.errors import UaceError
from uace_service.settings import Settings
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
    """Return the job if it has a report, and otherwise raise with what to do."""
    job = get(db, owner, job_id, kind)
    if job.status != "succeeded":
        advice = job.error.detail if job.error else "Poll it until it has succeeded."
        advice = "Submit it again." if job.status == "cancelled" else advice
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


def request_of(db: sa.Engine, job: Job) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the options that a job was admitted with, and its files' ids by part."""
    with db.connect() as connection:
        options = connection.scalar(sa.select(jobs.c.options).where(jobs.c.id == job.id))
        inputs = connection.execute(sa.select(job_inputs).where(job_inputs.c.job_id == job.id))
        return options or {}, {row.part: row.artifact_id for row in inputs}


def replay(connection: sa.Connection, owner: str, idempotency_key: str | None, fingerprint: str) -> Job | None:
    """Return the job that was submitted under this key, if any. Raise if that was with other files or options."""
    if idempotency_key is None:
        return None
    row = connection.execute(_SHOWN.where(jobs.c.owner == owner, jobs.c.idempotency_key == idempotency_key)).first()
    if row and row.fingerprint != fingerprint:
        detail = f"This Idempotency-Key was used for job {row.id}, with other files or options. Use a new key."
        raise UaceError("idempotency_key_reused", detail, "Idempotency-Key")
    return to_job(row) if row else None


def check_room(connection: sa.Connection, owner: str, settings: Settings) -> None:
    queued = sa.select(sa.func.count()).where(jobs.c.owner == owner, jobs.c.status == "queued")
    if connection.execute(queued).scalar_one() >= settings.max_queued_jobs:
        raise UaceError(
            "queue_full",
            f"You have {settings.max_queued_jobs} jobs queued, which is the limit (UACE_MAX_QUEUED_JOBS). "
            "Wait for one to start, or cancel one.",
        )
