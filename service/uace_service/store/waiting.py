"""Split jobs that no worker is working on: how long they have waited, and their time limit."""

from dataclasses import dataclass

import sqlalchemy as sa

from uace.errors import UaceError
from uace.running.splitting import Role, WorkDone
from uace_service.settings import ServiceSettings
from uace_service.store import leases, spare_room
from uace_service.store.database import now
from uace_service.store.listing import WAITING_FOR
from uace_service.store.tables import jobs

_WAITS = (jobs.c.status == "running") & WAITING_FOR.is_not(None)


@dataclass(frozen=True)
class WaitingJob:
    id: str
    role: Role
    """The role of the worker that it needs next."""
    waited_seconds: float
    worked_seconds: float


def waiting_jobs(db: sa.Engine) -> list[WaitingJob]:
    query = sa.select(jobs.c.id, WAITING_FOR, jobs.c.active_at, jobs.c.spent, now().label("now")).where(_WAITS)
    with db.connect() as connection:
        rows = connection.execute(query).all()
    return [
        WaitingJob(
            id=row.id,
            role=row.waiting_for,
            waited_seconds=(row.now - row.active_at).total_seconds(),
            worked_seconds=sum(WorkDone.model_validate(row.spent).seconds.values()),
        )
        for row in rows
    ]


def fail_overdue(db: sa.Engine, settings: ServiceSettings, up_seconds: float) -> None:
    """Fail the jobs whose work and wait together are over the time limit.

    The service has been up for `up_seconds`. Any wait before that does not count, so a stopped service fails no job.
    """
    for job in waiting_jobs(db):
        if job.worked_seconds + min(job.waited_seconds, up_seconds) <= settings.max_job_seconds:
            continue
        detail = (
            f"The job exceeded its limit of {settings.max_job_seconds:g} seconds (UACE_MAX_JOB_SECONDS) while it "
            f"waited for a worker with the role `{job.role}`. Ask the operator whether such a worker is running."
        )
        with spare_room.borrowed(db), db.begin() as connection:
            connection.execute(leases.lock_running_job(job.id))
            if connection.scalar(sa.select(jobs.c.id).where(jobs.c.id == job.id, _WAITS)):
                leases.end_job(connection, job.id, "failed", UaceError("time_limit", detail))
