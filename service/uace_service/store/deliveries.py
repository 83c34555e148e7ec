"""Webhooks that are still to be sent. Each is stored with its job, and is due once the job ends in any way."""

from dataclasses import dataclass

import sqlalchemy as sa

from uace.contract.jobs import Job, WebhookState
from uace_service.store import counters, listing
from uace_service.store.database import now
from uace_service.store.tables import jobs

# If the process that took a delivery dies, another takes it after this long.
_LEASE_SECONDS = 60


@dataclass(frozen=True)
class Delivery:
    url: str
    owner: str
    job: Job


def take_due(db: sa.Engine, most: int) -> list[Delivery]:
    due = (jobs.c.webhook_due_at <= now()) & jobs.c.finished_at.is_not(None)
    with db.begin() as connection:
        oldest = sa.select(jobs.c.id).where(due).order_by(jobs.c.webhook_due_at).limit(most)
        if not (ids := connection.scalars(oldest.with_for_update(skip_locked=True)).all()):
            return []
        take = jobs.update().where(due, jobs.c.id.in_(ids)).values(webhook_due_at=now(_LEASE_SECONDS))
        rows = connection.execute(take.returning(jobs)).all()
    return [Delivery(row.options["webhook"], row.owner, listing.to_job(row)) for row in rows]


def record(db: sa.Engine, job_id: str, state: WebhookState, retry_seconds: float | None) -> None:
    values = {"webhook": state.model_dump(), "webhook_due_at": None if retry_seconds is None else now(retry_seconds)}
    with db.begin() as connection:
        connection.execute(jobs.update().where(jobs.c.id == job_id, jobs.c.webhook_due_at.is_not(None)).values(values))
        counters.add(connection, {("webhooks", "retried" if state.status == "pending" else state.status): 1})
