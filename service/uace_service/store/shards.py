"""Splitting a job into shards, and claiming and finishing them. `leases.py` has their other changes of state."""

import uuid
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from uace.running.splitting import Role, ShardDone, Split, WorkDone
from uace_service.settings import ServiceSettings
from uace_service.store.database import now
from uace_service.store.leases import Claim, Lease, hold, lock_running_job, shard_at
from uace_service.store.tables import jobs, shards


def _add(connection: sa.Connection, job_id: str, role: Role, tasks: Collection[dict[str, Any] | None]) -> None:
    insert = shards.insert().values(job_id=job_id, role=role, done=0, crashes=0, published_at=now())
    connection.execute(insert, [{"position": position, "task": task} for position, task in enumerate(tasks)])


def split(db: sa.Engine, claim: Claim, into: Split) -> bool:
    """Queue the job's shards and give up its lease. Return False if the worker had lost the lease already."""
    spent = claim.spent.plus(into.spent)
    with hold(db, claim) as lease:
        if lease:
            lease.update_job(lease_until=None, progress=into.progress.model_dump(), spent=spent.model_dump())
            _add(lease.connection, claim.id, "networks", into.tasks)
    return lease is not None


def claim(db: sa.Engine, job_id: str, roles: Collection[Role], settings: ServiceSettings) -> Claim | None:
    """Lease the job's first free shard or, once all are done, the job itself. Return None if nothing is free."""
    free = sa.select(shards).where(shards.c.job_id == job_id, shards.c.holder.is_(None), shards.c.role.in_(roles))
    with db.begin() as connection:
        job = connection.execute(lock_running_job(job_id).returning(jobs)).first()
        shard = connection.execute(free.order_by(shards.c.position).limit(1)).first()
        if job is None or shard is None:
            return None
        lease = Lease(connection, job, shard)
        lease.update_job(served_at=now())
        if shard.task is None:  # The row that `succeed` left to queue the job itself.
            connection.execute(shards.delete().where(shard_at(job_id, shard.position)))
            lease.update_job(lease_until=now(settings.lease_seconds))
            return Claim.of(connection, job)
        holder = uuid.uuid4().hex
        lease.update(holder=holder, lease_until=now(settings.lease_seconds))
        return replace(Claim.of(connection, job), task=shard.task, holder=holder)


def succeed(db: sa.Engine, claim: Claim, outcome: ShardDone) -> bool:
    """Delete the finished shard. If it was the last, queue the job to resume, and return True."""
    with hold(db, claim) as lease:
        if not lease:
            return False
        connection = lease.connection
        lease.set_shard_steps(outcome.steps)
        lease.update_job(spent=WorkDone.model_validate(lease.job.spent).plus(outcome.spent).model_dump())
        connection.execute(shards.delete().where(shard_at(claim.id, lease.shard.position)))
        if connection.scalar(sa.select(sa.exists().where(shards.c.job_id == claim.id))):
            return False
        _add(connection, claim.id, "estimates", [None])
        return True
