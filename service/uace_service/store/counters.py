"""What `/metrics` reports. It is kept in the database, so that every API process gives the whole service's figures."""

from collections.abc import Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from uace.contract.jobs import ACTIVE
from uace_service.store.database import insert, now
from uace_service.store.tables import counters, jobs, shards, workers

Counts = Mapping[tuple[str, str], float]
HEARTBEAT_SECONDS = 5


def add(connection: sa.Connection, counts: Counts) -> None:
    """Add to the counters. Call this last in a transaction, because all jobs contend for these rows' locks.

    They are updated in sorted order, which rules out a deadlock.
    """
    new = insert(connection, counters)
    upsert = new.on_conflict_do_update(
        index_elements=["name", "label"], set_={"value": counters.c.value + new.excluded.value}
    )
    rows = [{"name": name, "label": label, "value": value} for (name, label), value in sorted(counts.items()) if value]
    if rows:
        connection.execute(upsert, rows)


def beat(db: sa.Engine, worker_id: str) -> None:
    with db.begin() as connection:
        new = insert(connection, workers).values(id=worker_id, seen_at=now())
        connection.execute(new.on_conflict_do_update(index_elements=["id"], set_={"seen_at": now()}))


def forget_workers(db: sa.Engine) -> None:
    with db.begin() as connection:
        connection.execute(workers.delete().where(workers.c.seen_at < now(-3600)))


@dataclass(frozen=True)
class Snapshot:
    counts: Counts
    active: dict[str, int]
    """How many jobs are queued and running, by status."""
    oldest_queued_seconds: float
    workers: int
    shards: dict[str, int]
    """How many shards wait, by role."""


def snapshot(db: sa.Engine) -> Snapshot:
    by_status = sa.select(jobs.c.status, sa.func.count()).where(jobs.c.status.in_(ACTIVE)).group_by(jobs.c.status)
    oldest = sa.select(jobs.c.created_at, now()).where(jobs.c.status == "queued").order_by(jobs.c.number).limit(1)
    alive = sa.select(sa.func.count()).where(workers.c.seen_at > now(-3 * HEARTBEAT_SECONDS))
    free = sa.select(shards.c.role, sa.func.count()).where(shards.c.holder.is_(None)).group_by(shards.c.role)
    with db.connect() as connection:
        waiting = connection.execute(oldest).first()
        return Snapshot(
            counts={(row.name, row.label): row.value for row in connection.execute(sa.select(counters))},
            active=dict.fromkeys(ACTIVE, 0) | {row[0]: row[1] for row in connection.execute(by_status)},
            oldest_queued_seconds=(waiting[1] - waiting[0]).total_seconds() if waiting else 0,
            workers=connection.execute(alive).scalar_one(),
            shards={row[0]: row[1] for row in connection.execute(free)},
        )
