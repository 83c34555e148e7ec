"""Every change of a shard's state. A shard is leased, retried and cancelled as a job is.

Each transaction locks the job's row first. That keeps the job's progress a true sum, and rules out a deadlock with
a cancellation.
"""

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from uace.contract.jobs import Progress
from uace.errors import UaceError
from uace_service.settings import Settings
from uace_service.splitting import Role, ShardDone, Spent, Split
from uace_service.store import jobs as whole_jobs
from uace_service.store.database import now
from uace_service.store.jobs import Claim
from uace_service.store.tables import jobs, shards

_FREE = {"holder": None, "lease_until": None, "published_at": None, "done": 0}


def _add(connection: sa.Connection, job_id: str, role: Role, tasks: Collection[dict[str, Any] | None]) -> None:
    insert = shards.insert().values(job_id=job_id, role=role, done=0, crashes=0, published_at=now())
    connection.execute(insert, [{"position": at, "task": task} for at, task in enumerate(tasks)])


def split(db: sa.Engine, claim: Claim, into: Split) -> bool:
    """Queue the job's shards, and return whether it was still this worker's to split."""
    with db.begin() as connection:
        if is_parked := whole_jobs.park(connection, claim, into.progress, claim.spent.plus(into.spent)):
            _add(connection, claim.id, "networks", into.tasks)
    return is_parked


def _lock(job_id: str) -> sa.Update:
    return jobs.update().where(jobs.c.id == job_id, jobs.c.status == "running").values(served_at=jobs.c.served_at)


def claim(db: sa.Engine, job_id: str, roles: Collection[Role], settings: Settings) -> Claim | None:
    """Take the job's first free shard or, after the last, the job itself. Return None if there is nothing to take."""
    with db.begin() as connection:
        job = connection.execute(_lock(job_id).returning(jobs)).first()
        free = sa.select(shards).where(shards.c.job_id == job_id, shards.c.holder.is_(None), shards.c.role.in_(roles))
        if job is None or (shard := connection.execute(free.order_by(shards.c.position).limit(1)).first()) is None:
            return None
        connection.execute(_lock(job_id).values(served_at=now()))
        it, turn = (
            (shards.c.job_id == job_id) & (shards.c.position == shard.position),
            whole_jobs.claim_of(connection, job),
        )
        if shard.task is None:
            connection.execute(shards.delete().where(it))
            whole_jobs.resume(connection, job_id, settings)
            return turn
        holder = uuid.uuid4().hex
        connection.execute(shards.update().where(it).values(holder=holder, lease_until=now(settings.lease_seconds)))
        return replace(turn, task=shard.task, holder=holder)


class _Held:
    """A shard and its job, both locked."""

    def __init__(self, connection: sa.Connection, job: Any, shard: Any) -> None:
        self.connection, self.job, self.shard = connection, job, shard
        self.row = (shards.c.job_id == job.id) & (shards.c.position == shard.position)

    def update(self, values: dict[str, Any]) -> None:
        self.connection.execute(shards.update().where(self.row).values(values))
        self.count(values["done"])

    def count(self, done: int) -> None:
        """Make this many steps the shard's part of the job's progress."""
        if done != self.shard.done:
            progress = self.job.progress | {"done": self.job.progress["done"] + done - self.shard.done}
            self.connection.execute(_lock(self.job.id).values(progress=progress))

    def crash(self, cause: str, settings: Settings) -> None:
        if self.shard.crashes + 1 >= settings.max_attempts:
            whole_jobs.fail_parked(self.connection, self.job.id, whole_jobs.exhausted(cause, settings))
        else:
            self.update(_FREE | {"crashes": self.shard.crashes + 1})


@contextmanager
def _holding(db: sa.Engine, job_id: str, holder: str | None, *also: sa.ColumnElement[bool]) -> Iterator[_Held | None]:
    its = sa.select(shards.c.position, shards.c.done, shards.c.crashes).where(shards.c.job_id == job_id)
    with db.begin() as connection:
        job = connection.execute(_lock(job_id).returning(jobs.c.id, jobs.c.progress, jobs.c.spent)).first()
        shard = connection.execute(its.where(shards.c.holder == holder, *also)).first()
        yield _Held(connection, job, shard) if job and shard else None


def renew(db: sa.Engine, claim: Claim, progress: Progress, settings: Settings) -> bool:
    """Extend the lease and record progress. Return False if the shard is no longer this worker's."""
    with _holding(db, claim.id, claim.holder) as held:
        if held:
            done = progress.done if progress.stage == held.job.progress["stage"] else held.shard.done
            held.update({"lease_until": now(settings.lease_seconds), "done": done})
    return held is not None


def succeed(db: sa.Engine, claim: Claim, outcome: ShardDone) -> bool:
    """Strike the shard off. If it was the last, queue the job's next turn and return True."""
    with _holding(db, claim.id, claim.holder) as held:
        if not held:
            return False
        connection, spent = held.connection, Spent.model_validate(held.job.spent).plus(outcome.spent)
        held.count(outcome.steps)
        connection.execute(_lock(claim.id).values(spent=spent.model_dump()))
        connection.execute(shards.delete().where(held.row))
        if is_last := not connection.scalar(sa.select(sa.exists().where(shards.c.job_id == claim.id))):
            _add(connection, claim.id, "estimates", [None])
    return is_last


def fail(db: sa.Engine, claim: Claim, error: UaceError) -> None:
    with _holding(db, claim.id, claim.holder) as held:
        if held:
            whole_jobs.fail_parked(held.connection, claim.id, error)


def release(db: sa.Engine, claim: Claim) -> None:
    with _holding(db, claim.id, claim.holder) as held:
        if held:
            held.update(_FREE)


def crash(db: sa.Engine, claim: Claim, cause: str, settings: Settings) -> None:
    """Queue the shard again or, once this one shard is at the attempt cap, fail its job."""
    with _holding(db, claim.id, claim.holder) as held:
        if held:
            held.crash(cause, settings)


def requeue_expired(db: sa.Engine, settings: Settings) -> None:
    expired = shards.c.lease_until < now()
    with db.connect() as connection:
        found = connection.execute(sa.select(shards.c.job_id, shards.c.holder).where(expired)).all()
    for job_id, holder in found:
        with _holding(db, job_id, holder, expired) as held:
            if held:
                held.crash("its worker stopped answering", settings)


def take_unannounced(db: sa.Engine, role: Role, quiet_seconds: float, most: int) -> list[str]:
    """Return a job's id for each free shard that was not published for `quiet_seconds`, and mark those as published."""
    is_due = shards.c.published_at.is_(None) | (shards.c.published_at < now(-quiet_seconds))
    key = shards.c.job_id, shards.c.position
    due = sa.select(*key).where(shards.c.role == role, shards.c.holder.is_(None), is_due).limit(most)
    with db.begin() as connection:
        if found := [tuple(row) for row in connection.execute(due.with_for_update(skip_locked=True))]:
            connection.execute(shards.update().where(sa.tuple_(*key).in_(found)).values(published_at=now()))
    return [job_id for job_id, _ in found]
