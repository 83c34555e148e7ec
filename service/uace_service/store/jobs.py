"""Creating, claiming, finishing, cancelling and deleting jobs. `leases.py` has their other changes of state."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

import sqlalchemy as sa

from uace.contract.decisions import Gate
from uace.contract.jobs import ACTIVE, Job, Progress, WebhookState
from uace.contract.options import JobOptions, Options
from uace.contract.parts import Part
from uace.contract.report import Provenance
from uace.errors import UaceError
from uace.results.records import Outcome
from uace.storage.blobs import Blobs
from uace_service.settings import ServiceSettings
from uace_service.store import artifacts, counters, leases, listing, owners, spare_room, summaries
from uace_service.store.database import OUTAGE, first_row, is_full, now
from uace_service.store.leases import Claim
from uace_service.store.tables import job_inputs, job_tags, jobs, shards

_Outcome = TypeVar("_Outcome", bound=Outcome)
# The fields of a gate that are also columns of its job.
_VERDICT = {"verdict", "assumption"}
# The owner of deleted jobs whose rows are still to be erased. No real owner can have this name.
_NOBODY = "(deleted)"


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
        owners.lock(connection, owner)
        if earlier := listing.replay(connection, owner, submission.idempotency_key, submission.fingerprint):
            return earlier, False
        listing.check_queue_limit(connection, owner, settings)
        check_baselines(connection, owner, options)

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


def check_baselines(db: sa.Engine | sa.Connection, owner: str, options: JobOptions) -> None:
    rules = options.gates if isinstance(options, Options) else []
    for baseline in {rule.baseline for rule in rules if rule.baseline}:
        listing.check_baseline(db, owner, baseline)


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
        spare_room.check_room_to_commit(lease.connection)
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
    with spare_room.borrowed(db), db.begin() as connection:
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
    """Remove a job in any state, unless an unfinished job has it as a baseline. Its worker stops at the next renewal.

    SQLite needs as much free space to erase a result as it took to write it. If that is lacking, the job is only taken
    from its owner, which frees its files. `erase_deleted` removes its rows when there is room.
    """
    try:
        _take_from_owner(db, blobs, owner, job_id, jobs.delete())
    except OUTAGE as error:
        if not is_full(error):
            raise
        hidden = {"owner": _NOBODY, "status": "cancelled", "idempotency_key": None, "webhook_due_at": None}
        _take_from_owner(db, blobs, owner, job_id, jobs.update().values(hidden))
        spare_room.shrink_log(db)


def _take_from_owner(db: sa.Engine, blobs: Blobs, owner: str, job_id: str, change: sa.Delete | sa.Update) -> None:
    """Apply the change to the job's row, and remove the files that only this job had."""
    with db.begin() as connection:
        owners.lock(connection, owner)
        if waiting := listing.baselines_in_use(connection, owner).get(job_id):
            detail = f"Job {waiting} has this job as its baseline, and has not ended. Wait for it, or cancel it."
            raise UaceError("baseline_in_use", detail, "id")
        inputs = listing.inputs_of(connection, job_id)
        if connection.execute(change.where(listing.owned(owner, job_id))).rowcount:
            for table in (job_inputs, shards):
                connection.execute(table.delete().where(table.c.job_id == job_id))
    artifacts.release(db, blobs, owner, list(inputs.values()))


def erase_deleted(db: sa.Engine) -> None:
    """Remove the rows of the jobs that were deleted on a full disk."""
    for job_id in ids_of(db, _NOBODY):
        try:
            with db.begin() as connection:
                connection.execute(jobs.delete().where(jobs.c.id == job_id))
        finally:
            spare_room.shrink_log(db)


def exists(db: sa.Engine, job_id: str) -> bool:
    return first_row(db, sa.select(jobs.c.id).where(jobs.c.id == job_id, jobs.c.owner != _NOBODY)) is not None


def inputs_in_use(db: sa.Engine, owner: str) -> list[str]:
    """Return the artifact id of every file that a job of this owner has as an input, whatever the job's state."""
    query = sa.select(job_inputs.c.artifact_id).where(job_inputs.c.owner == owner).distinct()
    with db.connect() as connection:
        return list(connection.scalars(query))


def ids_of(db: sa.Engine, owner: str) -> list[str]:
    """Return the ids of the owner's jobs, newest first. So each job comes before its baselines."""
    query = sa.select(jobs.c.id).where(jobs.c.owner == owner).order_by(jobs.c.number.desc())
    with db.connect() as connection:
        return list(connection.scalars(query))


def active_ids(db: sa.Engine) -> set[str]:
    with db.connect() as connection:
        return set(connection.scalars(sa.select(jobs.c.id).where(jobs.c.status.in_(ACTIVE))))


def expire(db: sa.Engine, blobs: Blobs, retention_seconds: float) -> None:
    """Remove the jobs that ended more than `retention_seconds` ago, except those that are still needed as baselines."""
    old = sa.select(jobs.c.owner, jobs.c.id).where(jobs.c.finished_at < now(-retention_seconds))
    with db.connect() as connection:
        rows = connection.execute(old.where(jobs.c.owner != _NOBODY).limit(1000)).all()
    for row in rows:
        with suppress(UaceError):
            delete(db, blobs, row.owner, row.id)
