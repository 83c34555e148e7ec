"""Creating, claiming, finishing, cancelling and deleting jobs. `leases.py` has their other changes of state."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

import sqlalchemy as sa

from uace.contract.decisions import Gate
from uace.contract.jobs import ACTIVE, Job, Progress, WebhookState
from uace.contract.options import JobOptions
from uace.contract.parts import Part
from uace.contract.report import Provenance
from uace.errors import UaceError
from uace.results.records import Outcome
from uace.storage.blobs import Blobs
from uace_service.settings import ServiceSettings
from uace_service.store import artifacts, counters, leases, listing, summaries
from uace_service.store.database import first_row, insert, now
from uace_service.store.leases import Claim
from uace_service.store.tables import job_inputs, job_tags, jobs, owners

_Outcome = TypeVar("_Outcome", bound=Outcome)
# The fields of a gate that are also columns of its job.
_VERDICT = {"verdict", "assumption"}


@dataclass(frozen=True)
class Submission:
    owner: str
    kind: str
    options: JobOptions
    contents: Mapping[Part, artifacts.Content]
    idempotency_key: str | None
    fingerprint: str
    request_id: str | None
    file_names: Mapping[Part, str] = field(default_factory=dict)


def create(db: sa.Engine, blobs: Blobs, submission: Submission, settings: ServiceSettings) -> tuple[Job, bool]:
    """Queue a job, and return it and whether it is new: a repeated idempotency key gives the earlier one."""
    owner = submission.owner
    options = submission.options
    with db.begin() as connection:
        # Lock the owner's row, so that concurrent submissions cannot both pass the key check or the queue limit.
        lock = insert(connection, owners).values(name=owner)
        connection.execute(lock.on_conflict_do_update(index_elements=["name"], set_={"name": owner}))
        if earlier := listing.replay(connection, owner, submission.idempotency_key, submission.fingerprint):
            return earlier, False
        listing.check_queue_limit(connection, owner, settings)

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
            "progress": leases.stage("queued"),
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
            connection.execute(link.values(file_name=submission.file_names.get(part)))
    return listing.to_job(row), True


def claim(db: sa.Engine, job_id: str, settings: ServiceSettings) -> Claim | None:
    """Start an attempt at a queued job. Return None if it is not queued, so that claiming it twice is harmless."""
    update = jobs.update().where(jobs.c.id == job_id, jobs.c.status == "queued")
    update = update.values(
        status="running",
        attempt=jobs.c.attempt + 1,
        progress=leases.stage("starting"),
        lease_until=now(settings.lease_seconds),
        started_at=sa.func.coalesce(jobs.c.started_at, now()),
    )
    with db.begin() as connection:
        row = connection.execute(update.returning(jobs)).first()
        return None if row is None else Claim.of(connection, row)


def succeed(
    db: sa.Engine, claim: Claim, outcome: _Outcome, write: Callable[[sa.Connection, str, _Outcome], None]
) -> None:
    """Mark the job as succeeded. `write` stores its results, in the same transaction as the status and the verdict.

    The job's row is locked throughout, so the reconciler cannot requeue it if the write outlasts the lease.
    """
    with leases.hold(db, claim) as lease:
        if not lease:
            return
        write(lease.connection, claim.id, outcome)
        done = Progress(stage="done", done=1, total=1).model_dump()
        verdict = outcome.gate.model_dump(include=_VERDICT) if outcome.gate else {}
        lease.update_job(status="succeeded", progress=done, lease_until=None, finished_at=now(), **verdict)
        counters.add(lease.connection, _success_counts(outcome.provenance, outcome.gate))


def _success_counts(provenance: Provenance, gate: Gate | None) -> counters.Counts:
    counts = {("jobs_finished", "succeeded"): 1.0}
    if gate:
        counts["gate_verdicts", gate.verdict] = 1
    for stage, seconds in provenance.seconds.items():
        counts |= {("stage_runs", stage): 1, ("stage_seconds", stage): seconds}
    for kind, use in provenance.cache.items():
        counts |= {("cache_hits", kind): use.hits, ("cache_misses", kind): use.misses}
    return counts


def cancel(db: sa.Engine, owner: str, job_id: str) -> Job:
    listing.get(db, owner, job_id)  # Raises unless the job is this owner's.
    with db.begin() as connection:
        leases.end_job(connection, job_id, "cancelled")
    job = listing.get(db, owner, job_id)
    if job.status != "cancelled":
        raise UaceError("already_finished", f"The job has already {job.status}. DELETE removes it.")
    return job


def keep_gate(db: sa.Engine, owner: str, gate: Gate) -> Gate:
    """Store the gate and its verdict with the job that it judged, replacing any earlier one."""
    gate = gate.model_copy(update={"kept_at": datetime.now(UTC)})
    set_gate(db, owner, gate.id, gate)
    return gate


def set_gate(db: sa.Engine, owner: str, job_id: str, gate: Gate | None) -> None:
    """Replace a succeeded job's gate and verdict or, with None, remove them."""
    verdict = gate.model_dump(include=_VERDICT) if gate else dict.fromkeys(_VERDICT)
    with db.begin() as connection:
        if connection.execute(jobs.update().where(listing.owned(owner, job_id)).values(verdict)).rowcount:
            summaries.set_gate(connection, job_id, gate)


def delete(db: sa.Engine, blobs: Blobs, owner: str, job_id: str) -> None:
    """Remove a job in any state. Its worker stops at the next renewal."""
    with db.begin() as connection:
        inputs = listing.inputs_of(connection, job_id)
        connection.execute(jobs.delete().where(listing.owned(owner, job_id)))
    artifacts.release(db, blobs, owner, list(inputs.values()))


def exists(db: sa.Engine, job_id: str) -> bool:
    return first_row(db, sa.select(jobs.c.id).where(jobs.c.id == job_id)) is not None


def inputs_in_use(db: sa.Engine, owner: str) -> list[str]:
    """Return the artifact id of every file that a job of this owner has as an input, whatever the job's state."""
    query = sa.select(job_inputs.c.artifact_id).where(job_inputs.c.owner == owner).distinct()
    with db.connect() as connection:
        return list(connection.scalars(query))


def ids_of(db: sa.Engine, owner: str) -> list[str]:
    with db.connect() as connection:
        return list(connection.scalars(sa.select(jobs.c.id).where(jobs.c.owner == owner)))


def active_ids(db: sa.Engine) -> set[str]:
    with db.connect() as connection:
        return set(connection.scalars(sa.select(jobs.c.id).where(jobs.c.status.in_(ACTIVE))))


def expire(db: sa.Engine, blobs: Blobs, retention_seconds: float) -> None:
    """Remove the jobs that ended more than `retention_seconds` ago."""
    old = sa.select(jobs.c.owner, jobs.c.id).where(jobs.c.finished_at < now(-retention_seconds))
    with db.connect() as connection:
        rows = connection.execute(old.limit(1000)).all()
    for row in rows:
        delete(db, blobs, row.owner, row.id)
