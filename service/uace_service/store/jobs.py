"""Every change of a job's state.

    queued ── claim ──▶ running ── succeed / fail ──▶ succeeded, failed
       ▲                   │
       └─ release, crash ──┘          cancel: queued or running ──▶ cancelled

Each change is one conditional UPDATE. A worker's writes are guarded by the attempt that it claimed,
so one that has lost its lease can no longer change anything.

A job that is split stays `running`, with no lease, until `shards.py` gives it its next turn.
"""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sa

from uace.contract.decisions import Gate
from uace.contract.jobs import ACTIVE, Job, Progress, WebhookState
from uace.contract.options import JobOptions
from uace.contract.parts import Part
from uace.contract.report import Provenance
from uace.errors import UaceError
from uace_service.blobs import Blobs
from uace_service.results import Outcome
from uace_service.settings import Settings
from uace_service.splitting import Spent
from uace_service.store import artifacts, counters, listing, summaries
from uace_service.store.database import insert, now
from uace_service.store.tables import job_inputs, job_tags, jobs, owners, shards

_Outcome = TypeVar("_Outcome", bound=Outcome)


@dataclass(frozen=True)
class Submission:
    owner: str
    kind: str
    options: JobOptions
    contents: Mapping[Part, artifacts.Content]
    idempotency_key: str | None
    fingerprint: str
    request_id: str | None


@dataclass(frozen=True)
class Claim:
    """One worker's turn at a job."""

    id: str
    attempt: int
    owner: str
    kind: str
    options: dict[str, Any]
    inputs: dict[Part, str]
    request_id: str | None
    spent: Spent
    task: dict[str, Any] | None = None
    """For a turn at a shard, what it is to compute."""
    holder: str | None = None
    """The token that guards the writes of such a turn."""


def _stage(name: str) -> dict[str, Any]:
    return Progress(stage=name, done=0, total=0).model_dump()


def create(db: sa.Engine, blobs: Blobs, submission: Submission, settings: Settings) -> tuple[Job, bool]:
    """Queue a job, and return it and whether it is new: a repeated idempotency key gives the earlier one."""
    owner, options = submission.owner, submission.options
    with db.begin() as connection:
        # One submission of an owner at a time, which makes the key check and the queue limit exact.
        lock = insert(connection, owners).values(name=owner)
        connection.execute(lock.on_conflict_do_update(index_elements=["name"], set_={"name": owner}))
        if earlier := listing.replay(connection, owner, submission.idempotency_key, submission.fingerprint):
            return earlier, False
        listing.check_room(connection, owner, settings)

        job_id = str(uuid.uuid4())
        values = {
            "id": job_id,
            "kind": submission.kind,
            "owner": owner,
            "name": options.name,
            "tags": options.tags,
            "options": options.model_dump(mode="json"),
            "idempotency_key": submission.idempotency_key,
            "fingerprint": submission.fingerprint,
            "status": "queued",
            "progress": _stage("queued"),
            "attempt": 0,
            "crashes": 0,
            "created_at": now(),
            "published_at": now(),
            "request_id": submission.request_id,
        }
        if options.webhook is not None:
            values |= {"webhook": WebhookState().model_dump(), "webhook_due_at": now()}
        row = connection.execute(jobs.insert().values(values).returning(jobs)).one()
        for key, value in options.tags.items():
            connection.execute(job_tags.insert().values(job_id=job_id, key=key, value=value))
        for part, content in submission.contents.items():
            artifacts.hold(connection, blobs, owner, content, keep=False)
            link = job_inputs.insert().values(job_id=job_id, part=part, owner=owner, artifact_id=content.id)
            connection.execute(link)
    return listing.to_job(row), True


def _inputs(connection: sa.Connection, job_id: str) -> dict[Part, str]:
    query = sa.select(job_inputs).where(job_inputs.c.job_id == job_id).order_by(job_inputs.c.part)
    return {row.part: row.artifact_id for row in connection.execute(query)}


def claim(db: sa.Engine, job_id: str, settings: Settings) -> Claim | None:
    """Start an attempt at a queued job. Return None if it is not queued, which makes a second delivery harmless."""
    update = jobs.update().where(jobs.c.id == job_id, jobs.c.status == "queued")
    update = update.values(
        status="running",
        attempt=jobs.c.attempt + 1,
        progress=_stage("starting"),
        lease_until=now(settings.lease_seconds),
        started_at=sa.func.coalesce(jobs.c.started_at, now()),
    )
    with db.begin() as connection:
        row = connection.execute(update.returning(jobs)).first()
        return None if row is None else claim_of(connection, row)


def claim_of(connection: sa.Connection, row: sa.Row[Any]) -> Claim:
    inputs, spent = _inputs(connection, row.id), Spent.model_validate(row.spent or {})
    return Claim(row.id, row.attempt, row.owner, row.kind, row.options, inputs, row.request_id, spent)


def _held(claim: Claim) -> sa.ColumnElement[bool]:
    is_leased = (jobs.c.status == "running") & jobs.c.lease_until.is_not(None)
    return (jobs.c.id == claim.id) & (jobs.c.attempt == claim.attempt) & is_leased


def park(connection: sa.Connection, claim: Claim, progress: Progress, spent: Spent) -> bool:
    """Give up the lease of a job that now waits for its shards. Return False if it was lost already."""
    values = {"lease_until": None, "progress": progress.model_dump(), "spent": spent.model_dump()}
    return _update(connection, _held(claim), values) > 0


def resume(connection: sa.Connection, job_id: str, settings: Settings) -> None:
    _update(connection, jobs.c.id == job_id, {"lease_until": now(settings.lease_seconds)})


def fail_parked(connection: sa.Connection, job_id: str, error: UaceError) -> None:
    count = _update(connection, (jobs.c.id == job_id) & (jobs.c.status == "running"), _ended("failed", error))
    connection.execute(shards.delete().where(shards.c.job_id == job_id))
    _count_failures(connection, count, error)


def _update(connection: sa.Connection, where: sa.ColumnElement[bool], values: Mapping[str, Any]) -> int:
    return connection.execute(jobs.update().where(where).values(dict(values))).rowcount


def _ended(status: str, error: UaceError | None = None) -> dict[str, Any]:
    failure = error and {"code": error.code, "detail": error.detail, "part": error.part}
    return {"status": status, "error": failure, "lease_until": None, "finished_at": now()}


def _requeued() -> dict[str, Any]:
    return {"status": "queued", "progress": _stage("queued"), "lease_until": None, "published_at": None}


def renew(db: sa.Engine, claim: Claim, progress: Progress, settings: Settings) -> bool:
    """Extend the lease and record progress. Return False if the job was cancelled, deleted or given to another."""
    values = {"lease_until": now(settings.lease_seconds), "progress": progress.model_dump()}
    with db.begin() as connection:
        return _update(connection, _held(claim), values) > 0


def succeed(
    db: sa.Engine, claim: Claim, outcome: _Outcome, write: Callable[[sa.Connection, str, _Outcome], None]
) -> None:
    """Store the outcome with its kind's `write`, and commit it together with the status and the verdict.

    The row's lock keeps the reconciler off during a long write.
    """
    done = Progress(stage="done", done=1, total=1).model_dump()
    with db.begin() as connection:
        if _update(connection, _held(claim), _ended("succeeded") | {"progress": done}):
            write(connection, claim.id, outcome)
            judged = outcome.gate.model_dump(include={"verdict", "assumption"}) if outcome.gate else {}
            _update(connection, jobs.c.id == claim.id, {"finished_at": now()} | judged)
            counters.add(connection, _success_counts(outcome.provenance, outcome.gate))


def _success_counts(provenance: Provenance, gate: Gate | None) -> counters.Counts:
    counts = {("jobs_finished", "succeeded"): 1.0} | ({("gate_verdicts", gate.verdict): 1} if gate else {})
    for stage, seconds in provenance.seconds.items():
        counts |= {("stage_runs", stage): 1, ("stage_seconds", stage): seconds}
    for kind, use in provenance.cache.items():
        counts |= {("cache_hits", kind): use.hits, ("cache_misses", kind): use.misses}
    return counts


def fail(db: sa.Engine, claim: Claim, error: UaceError) -> None:
    with db.begin() as connection:
        _count_failures(connection, _update(connection, _held(claim), _ended("failed", error)), error)


def _count_failures(connection: sa.Connection, count: int, error: UaceError) -> None:
    counters.add(connection, {("jobs_finished", "failed"): count, ("job_errors", error.code): count})


def release(db: sa.Engine, claim: Claim) -> None:
    """Hand the job back because this worker is shutting down."""
    with db.begin() as connection:
        _update(connection, _held(claim), _requeued())


def exhausted(cause: str, settings: Settings) -> UaceError:
    return UaceError(
        "attempts_exhausted",
        f"The job broke off {settings.max_attempts} times; the last time, {cause}. The worker's log has "
        "more. If it ran out of memory, send fewer images or concepts.",
    )


def _crash(connection: sa.Connection, where: sa.ColumnElement[bool], cause: str, settings: Settings) -> None:
    counted, error = {"crashes": jobs.c.crashes + 1}, exhausted(cause, settings)
    last_chance = jobs.c.crashes + 1 >= settings.max_attempts
    failed = _update(connection, where & last_chance, _ended("failed", error) | counted)
    _update(connection, where, _requeued() | counted)
    _count_failures(connection, failed, error)


def crash(db: sa.Engine, claim: Claim, cause: str, settings: Settings) -> None:
    """Queue the job again, or fail it at the attempt cap."""
    with db.begin() as connection:
        _crash(connection, _held(claim), cause, settings)


def requeue_expired(db: sa.Engine, settings: Settings) -> None:
    expired = (jobs.c.status == "running") & (jobs.c.lease_until < now())
    with db.begin() as connection:
        if ids := connection.scalars(sa.select(jobs.c.id).where(expired).with_for_update(skip_locked=True)).all():
            _crash(connection, expired & jobs.c.id.in_(ids), "its worker stopped answering", settings)


def take_unannounced(db: sa.Engine, quiet_seconds: float, most: int) -> list[str]:
    """Return the ids of the oldest queued jobs not published for `quiet_seconds`, and mark them as published now."""
    unannounced = (jobs.c.status == "queued") & (
        jobs.c.published_at.is_(None) | (jobs.c.published_at < now(-quiet_seconds))
    )
    oldest = sa.select(jobs.c.id).where(unannounced).order_by(jobs.c.number).limit(most)
    with db.begin() as connection:
        if ids := list(connection.scalars(oldest.with_for_update(skip_locked=True))):
            _update(connection, unannounced & jobs.c.id.in_(ids), {"published_at": now()})
    return ids


def cancel(db: sa.Engine, owner: str, job_id: str) -> Job:
    with db.begin() as connection:
        count = _update(connection, listing.owned(owner, job_id) & jobs.c.status.in_(ACTIVE), _ended("cancelled"))
        if count:
            connection.execute(shards.delete().where(shards.c.job_id == job_id))
        counters.add(connection, {("jobs_finished", "cancelled"): count})
    job = listing.get(db, owner, job_id)
    if job.status != "cancelled":
        raise UaceError("already_finished", f"The job has already {job.status}. DELETE removes it.")
    return job


def keep_gate(db: sa.Engine, owner: str, gate: Gate) -> Gate:
    """Make this the gate and the verdict of the job that it judged, in place of any other."""
    gate = gate.model_copy(update={"kept_at": datetime.now(UTC)})
    with db.begin() as connection:
        if _update(connection, listing.owned(owner, gate.id), gate.model_dump(include={"verdict", "assumption"})):
            summaries.set_gate(connection, gate.id, gate)
    return gate


def delete(db: sa.Engine, blobs: Blobs, owner: str, job_id: str) -> list[Part]:
    """Remove a job in any state, and return the parts that no other job has. Its worker stops at the next renewal."""
    with db.begin() as connection:
        inputs = _inputs(connection, job_id)
        connection.execute(jobs.delete().where(listing.owned(owner, job_id)))
    artifacts.release(db, blobs, owner, list(inputs.values()))
    return unshared(db, owner, inputs)


def unshared(db: sa.Engine, owner: str, inputs: Mapping[Part, str]) -> list[Part]:
    """Return those of these parts whose files none of the owner's jobs has."""
    query = sa.select(job_inputs.c.artifact_id).where(
        job_inputs.c.owner == owner, job_inputs.c.artifact_id.in_(inputs.values())
    )
    with db.connect() as connection:
        used = set(connection.scalars(query.distinct()))
    return [part for part, artifact_id in inputs.items() if artifact_id not in used]


def ids_of(db: sa.Engine, owner: str) -> list[str]:
    with db.connect() as connection:
        return list(connection.scalars(sa.select(jobs.c.id).where(jobs.c.owner == owner)))


def active_ids(db: sa.Engine) -> set[str]:
    with db.connect() as connection:
        return set(connection.scalars(sa.select(jobs.c.id).where(jobs.c.status.in_(ACTIVE))))


def expire(db: sa.Engine, blobs: Blobs, retention_seconds: float) -> dict[str, set[Part]]:
    """Remove old jobs. Return, by owner, the parts whose last job went."""
    old = sa.select(jobs.c.owner, jobs.c.id).where(jobs.c.finished_at < now(-retention_seconds))
    with db.connect() as connection:
        rows = connection.execute(old.limit(1000)).all()
    gone: dict[str, set[Part]] = {}
    for row in rows:
        gone.setdefault(row.owner, set()).update(delete(db, blobs, row.owner, row.id))
    return gone
