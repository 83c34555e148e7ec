"""Reading jobs. Another owner's job is reported as not found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from uace.contract.jobs import ACTIVE, Job, JobPage, Links, Status
from uace.contract.parts import Part
from uace.errors import UaceError
from uace.names import tidy
from uace_service.settings import ServiceSettings
from uace_service.store.database import first_row
from uace_service.store.tables import artifacts, job_inputs, job_tags, jobs, shards

# The role of worker that a split job needs, or NULL while any of its shards is leased. Its shards all have one role.
WAITING_FOR = sa.case(
    (
        (jobs.c.status == "running") & jobs.c.lease_until.is_(None),
        sa.select(sa.case((sa.func.count(shards.c.holder) == 0, sa.func.min(shards.c.role))))
        .where(shards.c.job_id == jobs.c.id)
        .scalar_subquery(),
    )
).label("waiting_for")
# Polling must not fetch the options, which may hold thousands of class names.
_SHOWN: sa.Select[Any] = sa.select(*(column for column in jobs.c if column.name != "options"), WAITING_FOR)
_ONE = _SHOWN.where(jobs.c.owner == sa.bindparam("owner"), jobs.c.id == sa.bindparam("id"))


@dataclass(frozen=True)
class InputFile:
    id: str
    size: int
    name: str | None
    """What the user calls the file, if the submission said."""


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


def baselines_in_use(connection: sa.Connection, owner: str) -> dict[str, str]:
    """Return the baselines that the owner's unfinished jobs will be judged against, each with one such job's id."""
    query = sa.select(jobs.c.id, jobs.c.options["gates"]).where(jobs.c.owner == owner, jobs.c.status.in_(ACTIVE))
    return {
        rule["baseline"]: job_id
        for job_id, rules in connection.execute(query)
        for rule in rules or []
        if rule.get("baseline")
    }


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
    typed_tag: str = "",
) -> JobPage:
    """Return a page of the owner's jobs, newest first. Each of `tags` is `key` or `key=value`, and all must hold.

    `text` is part of a name, or the start of an id. `typed_tag` is a key, a value or `key=value` as a person types it,
    in any case and with any spaces around its two halves.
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
        if typed_tag:
            query = query.where(_has_tag_like(connection, owner, typed_tag))
        rows = connection.execute(query).all()
    next_cursor = str(rows[limit - 1].number) if len(rows) > limit else None
    return JobPage(items=[to_job(row) for row in rows[:limit]], next_cursor=next_cursor)


def _has_tag_like(connection: sa.Connection, owner: str, typed: str) -> sa.ColumnElement[bool]:
    """Match tags by their stored spellings. Those are found here, since SQLite folds the case of ASCII letters only."""

    def spellings(column: sa.Column[str], text: str) -> list[str]:
        stored = connection.scalars(sa.select(column).join(jobs).where(jobs.c.owner == owner).distinct())
        wanted = tidy(text).casefold()
        return [entry for entry in stored if tidy(entry).casefold() == wanted]

    key, has_value, value = typed.partition("=")
    matches: sa.ColumnElement[bool] = job_tags.c.key.in_(spellings(job_tags.c.key, key))
    if has_value:
        matches &= job_tags.c.value.in_(spellings(job_tags.c.value, value))
    matches |= job_tags.c.value.in_(spellings(job_tags.c.value, typed))
    return sa.exists().where(job_tags.c.job_id == jobs.c.id, matches)


def audits_among(db: sa.Engine, listed: Sequence[Job]) -> set[str]:
    """Return the ids of the jobs that search for shortcuts."""
    query = sa.select(jobs.c.id, jobs.c.options["discover"]).where(jobs.c.id.in_([job.id for job in listed]))
    with db.connect() as connection:
        return {job_id for job_id, discovers in connection.execute(query) if discovers}


def request_of(db: sa.Engine, job: Job) -> tuple[dict[str, Any], dict[Part, InputFile]]:
    """Return the job's validated options, and its files by part, such as `model`."""
    query = sa.select(job_inputs, artifacts.c.size).join(artifacts).where(job_inputs.c.job_id == job.id)
    with db.connect() as connection:
        options = connection.scalar(sa.select(jobs.c.options).where(jobs.c.id == job.id))
        rows = connection.execute(query.order_by(job_inputs.c.part)).all()
    return options or {}, {row.part: InputFile(row.artifact_id, row.size, row.file_name) for row in rows}


def inputs_of(connection: sa.Connection, job_id: str) -> dict[Part, str]:
    """Return the artifact id of each of a job's files."""
    query = sa.select(job_inputs).where(job_inputs.c.job_id == job_id).order_by(job_inputs.c.part)
    return {row.part: row.artifact_id for row in connection.execute(query)}


def file_names_of(connection: sa.Connection, job_id: str) -> dict[str, str]:
    """Return the name of each of a job's files that was sent with one."""
    rows = connection.execute(sa.select(job_inputs).where(job_inputs.c.job_id == job_id))
    return {row.part: row.file_name for row in rows if row.file_name}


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
    """Raise if the owner's queue is full. A job that waits for its shards has no lease, and counts too."""
    waits = jobs.c.status.in_(ACTIVE) & jobs.c.lease_until.is_(None)
    queued = sa.select(sa.func.count()).where(jobs.c.owner == owner, waits)
    if connection.execute(queued).scalar_one() >= settings.max_queued_jobs:
        raise UaceError(
            "queue_full",
            f"You have {settings.max_queued_jobs} jobs waiting, which is the limit (UACE_MAX_QUEUED_JOBS). "
            "Wait for one to end, or cancel one.",
        )
