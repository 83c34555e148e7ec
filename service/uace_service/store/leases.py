"""The state machine that jobs and shards share. A worker may change either only while it holds its lease.

    queued ── claim ──▶ leased ── succeed / fail ──▶ finished
       ▲                  │
       └─ release, crash ─┘      A lease that is not renewed in time counts as a crash.

Only `claim` and `succeed` differ between the two, so those are in `jobs.py` and `shards.py`. A job that has been split
stays `running`, with no lease, until its shards are done.

A claim carries a fencing token: the attempt number for a job, and a random `holder` for a shard. `hold` checks the
token, so a worker that has lost its lease can no longer change anything. It always locks the job's row before the
shard's, which keeps the job's progress equal to the sum over its shards and rules out a deadlock with a cancellation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from uace.contract.jobs import ACTIVE, Progress
from uace.contract.parts import Part
from uace.errors import UaceError
from uace.running.splitting import Role, WorkDone
from uace_service.settings import ServiceSettings
from uace_service.store import counters, listing, spare_room
from uace_service.store.database import now
from uace_service.store.tables import jobs, shards

_Condition = sa.ColumnElement[bool]


@dataclass(frozen=True)
class Claim:
    """A job or a shard that a worker has taken from the queue. `id` is always the job's."""

    id: str
    attempt: int
    owner: str
    kind: str
    options: dict[str, Any]
    inputs: dict[Part, str]
    request_id: str | None
    spent: WorkDone
    task: dict[str, Any] | None = None
    """What the shard is to compute, or None if the job itself was claimed."""
    holder: str | None = None
    """The shard's fencing token, or None if the job itself was claimed."""

    @classmethod
    def of(cls, connection: sa.Connection, job: sa.Row[Any]) -> "Claim":
        return cls(
            id=job.id,
            attempt=job.attempt,
            owner=job.owner,
            kind=job.kind,
            options=job.options,
            inputs=listing.inputs_of(connection, job.id),
            request_id=job.request_id,
            spent=WorkDone.model_validate(job.spent or {}),
        )


def stage(name: str) -> dict[str, Any]:
    """Return the value of the `progress` column for a job that has just entered this stage."""
    return Progress(stage=name, done=0, total=0).model_dump()


def lock_running_job(job_id: str) -> sa.Update:
    """Return an UPDATE that changes nothing, but locks the job's row. SQLite has no SELECT ... FOR UPDATE."""
    return jobs.update().where(jobs.c.id == job_id, jobs.c.status == "running").values(served_at=jobs.c.served_at)


def shard_at(job_id: str, position: int) -> _Condition:
    return (shards.c.job_id == job_id) & (shards.c.position == position)


def end_job(connection: sa.Connection, job_id: str, status: str, error: UaceError | None = None) -> None:
    """Fail or cancel a job that is still active, and delete its shards."""
    failure = error and {"code": error.code, "detail": error.detail, "part": error.part}
    update = jobs.update().where(jobs.c.id == job_id, jobs.c.status.in_(ACTIVE))
    update = update.values(status=status, error=failure, lease_until=None, finished_at=now())
    if not connection.execute(update).rowcount:
        return
    connection.execute(shards.delete().where(shards.c.job_id == job_id))
    counts = {("jobs_finished", status): 1}
    if error:
        counts["job_errors", error.code] = 1
    counters.add(connection, counts)


@dataclass(frozen=True)
class Lease:
    """A leased job, or a leased shard and its job, locked until the transaction ends."""

    connection: sa.Connection
    job: Any
    shard: Any = None

    def update_job(self, **values: Any) -> None:
        self.connection.execute(jobs.update().where(jobs.c.id == self.job.id).values(values))

    def update(self, **values: Any) -> None:
        """Update the leased row: the shard's if this is a shard's lease, and otherwise the job's."""
        if self.shard:
            self.connection.execute(shards.update().where(shard_at(self.job.id, self.shard.position)).values(values))
        else:
            self.update_job(**values)

    def set_shard_steps(self, done: int) -> None:
        """Record how many steps the shard has done, and move its job's progress by the difference."""
        if done != self.shard.done:
            self.update(done=done)
            self.update_job(progress=self.job.progress | {"done": self.job.progress["done"] + done - self.shard.done})

    def set_progress(self, progress: Progress) -> None:
        if not self.shard:
            self.update_job(progress=progress.model_dump())
        elif progress.stage == self.job.progress["stage"]:  # Other stages, such as a download, count other things.
            self.set_shard_steps(progress.done)

    def requeue(self) -> None:
        if self.shard:
            self.set_shard_steps(0)
            self.update(holder=None, lease_until=None, published_at=None)
        else:
            self.update(status="queued", progress=stage("queued"), lease_until=None, published_at=None)

    def crash(self, cause: str, settings: ServiceSettings) -> None:
        crashes = (self.shard or self.job).crashes + 1
        self.update(crashes=crashes)
        if crashes < settings.max_attempts:
            self.requeue()
            return
        detail = (
            f"The job was interrupted {settings.max_attempts} times; the last time, {cause}. The worker's log has "
            "more. If it ran out of memory, send fewer images or concepts."
        )
        end_job(self.connection, self.job.id, "failed", UaceError("attempts_exhausted", detail))


def _lock(connection: sa.Connection, job_id: str, table: sa.Table, *conditions: _Condition) -> Lease | None:
    """Lock the job, and return a lease on the row that meets the conditions in `table` (`jobs` or `shards`), if any."""
    lock = lock_running_job(job_id).values(active_at=now())
    lock = lock.returning(jobs.c.id, jobs.c.progress, jobs.c.spent, jobs.c.crashes)
    if table is jobs:
        job = connection.execute(lock.where(*conditions)).first()
        return Lease(connection, job) if job else None
    job = connection.execute(lock).first()
    query = sa.select(shards.c.position, shards.c.done, shards.c.crashes).where(shards.c.job_id == job_id, *conditions)
    shard = connection.execute(query).first()
    return Lease(connection, job, shard) if job and shard else None


@contextmanager
def hold(db: sa.Engine, claim: Claim) -> Iterator[Lease | None]:
    """Open a transaction, and yield the claim's lease. Yield None if the worker has lost it."""
    with db.begin() as connection:
        if claim.holder:
            yield _lock(connection, claim.id, shards, shards.c.holder == claim.holder)
        else:
            yield _lock(connection, claim.id, jobs, jobs.c.attempt == claim.attempt, jobs.c.lease_until.is_not(None))


def renew(db: sa.Engine, claim: Claim, progress: Progress, settings: ServiceSettings) -> bool:
    """Extend the lease and record progress. Return False if the work was cancelled, deleted or given to another."""
    with hold(db, claim) as lease:
        if lease:
            lease.update(lease_until=now(settings.lease_seconds))
            lease.set_progress(progress)
    return lease is not None


def fail(db: sa.Engine, claim: Claim, error: UaceError) -> None:
    """Fail the job. The failure of one shard fails its whole job."""
    with hold(db, claim) as lease:
        if lease:
            end_job(lease.connection, claim.id, "failed", error)


def release(db: sa.Engine, claim: Claim) -> None:
    """Requeue the work because this worker is shutting down. That does not count as a crash."""
    with hold(db, claim) as lease:
        if lease:
            lease.requeue()


def crash(db: sa.Engine, claim: Claim, cause: str, settings: ServiceSettings) -> None:
    """Requeue the work, or fail the job after `max_attempts` crashes. Each shard has a count of its own."""
    with hold(db, claim) as lease:
        if lease:
            lease.crash(cause, settings)


def requeue_expired(db: sa.Engine, settings: ServiceSettings) -> None:
    """Treat each lease that has expired as a crash."""
    # A job whose row is locked is skipped: its worker may be in a long write of its results.
    expired_jobs = sa.select(jobs.c.id).where(jobs.c.status == "running", jobs.c.lease_until < now())
    expired_shards = sa.select(shards.c.job_id, shards.c.holder).where(shards.c.lease_until < now())
    expired = []
    with db.connect() as connection:
        for job_id in connection.scalars(expired_jobs).all():
            if_unlocked = expired_jobs.where(jobs.c.id == job_id).with_for_update(skip_locked=True)
            expired.append((job_id, jobs, jobs.c.id.in_(if_unlocked)))
        for job_id, holder in connection.execute(expired_shards):
            expired.append((job_id, shards, shards.c.holder == holder))
    for job_id, table, condition in expired:
        with spare_room.borrowed(db), db.begin() as connection:
            if lease := _lock(connection, job_id, table, condition, table.c.lease_until < now()):
                lease.crash("its worker stopped answering", settings)


def take_unpublished(db: sa.Engine, role: Role, quiet_seconds: float, most: int) -> list[str]:
    """Find this role's queued work that has had no broker message for `quiet_seconds`, and mark it as published now.

    Return a job id for each item: first for up to `most` shards, and then for up to `most` jobs, oldest job first.
    """

    def take(table: sa.Table, key: list[sa.Column[Any]], queued: _Condition, order: sa.Column[int] | None) -> list[str]:
        due = queued & (table.c.published_at.is_(None) | (table.c.published_at < now(-quiet_seconds)))
        query = sa.select(*key).where(due).order_by(order).limit(most).with_for_update(skip_locked=True)
        with db.begin() as connection:
            if found := [tuple(row) for row in connection.execute(query)]:
                connection.execute(table.update().where(due, sa.tuple_(*key).in_(found)).values(published_at=now()))
        return [row[0] for row in found]

    is_free = (shards.c.role == role) & shards.c.holder.is_(None)
    job_ids = take(shards, [shards.c.job_id, shards.c.position], is_free, None)
    if role == "estimates":
        job_ids += take(jobs, [jobs.c.id], jobs.c.status == "queued", jobs.c.number)
    return job_ids
