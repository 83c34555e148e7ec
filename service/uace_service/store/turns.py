"""Whose turn it is, when a worker is free."""

from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime

import sqlalchemy as sa

from uace_service.settings import Settings
from uace_service.splitting import ROLES, Role
from uace_service.store import jobs as whole_jobs
from uace_service.store import shards as job_shards
from uace_service.store.database import first_row
from uace_service.store.jobs import Claim
from uace_service.store.tables import jobs, shards

_NEVER = datetime.min.replace(tzinfo=UTC)
_ANYTHING = sa.select(1).where(
    sa.exists().where(jobs.c.status == "queued") | sa.exists().where(shards.c.holder.is_(None))
)


def anything_waits(db: sa.Engine) -> bool:
    return first_row(db, _ANYTHING) is not None


def claim_next(db: sa.Engine, settings: Settings, roles: Collection[Role] = ROLES) -> Claim | None:
    """Take the next job or shard that these roles may, or return None if none waits.

    It is of the owner who has the fewest workers and, among those, who last got one longest ago. Of that owner's jobs,
    one whose shards are done goes on first. Otherwise the split jobs take turns, with each other and with the oldest
    queued job, so that none waits for all of another's shards.
    """
    while found := _next(db, roles):
        job_id, is_split = found
        claim = job_shards.claim(db, job_id, roles, settings) if is_split else whole_jobs.claim(db, job_id, settings)
        if claim:  # Another worker may have been quicker.
            return claim
    return None


def _next(db: sa.Engine, roles: Collection[Role]) -> tuple[str, bool] | None:
    """Return a job's id, and whether it is split."""
    its, own = jobs.alias(), shards.c.job_id == jobs.c.id
    started = sa.select(its.c.started_at).where(its.c.owner == jobs.c.owner, its.c.started_at.is_not(None))
    last_start = started.order_by(its.c.number.desc()).limit(1).scalar_subquery().label("last_start")
    shown = sa.select(jobs.c.id, jobs.c.owner, jobs.c.number, jobs.c.served_at, last_start)
    oldest = sa.select(sa.func.min(its.c.number)).where(its.c.status == "queued").group_by(its.c.owner)
    running = shown.where(jobs.c.status == "running").add_columns(
        jobs.c.lease_until,
        sa.select(sa.func.count(shards.c.holder)).where(own).scalar_subquery().label("holders"),
        sa.exists().where(own, shards.c.holder.is_(None), shards.c.role.in_(roles)).label("waits"),
        sa.exists().where(own, shards.c.role == "estimates").label("goes_on"),
    )
    with db.connect() as connection:
        queued = connection.execute(shown.where(jobs.c.number.in_(oldest))).all() if "estimates" in roles else []
        active = connection.execute(running).all()

    workers: Counter[str] = Counter()
    served: dict[str, datetime] = {}
    for job in active:
        workers[job.owner] += job.holders + (job.lease_until is not None)
        served[job.owner] = max(served.get(job.owner, _NEVER), job.served_at or _NEVER)
    choices = {job.owner: (job, False) for job in queued}
    waiting = [job for job in active if job.waits]
    waiting.sort(key=lambda job: (not job.goes_on, job.served_at or _NEVER, job.number), reverse=True)
    for owner, job in {job.owner: job for job in waiting}.items():
        if owner not in choices or job.goes_on or served[owner] < job.last_start:
            choices[owner] = job, True

    def rank(owner: str) -> tuple[int, datetime, int]:
        job, _ = choices[owner]
        return workers[owner], max(served.get(owner, _NEVER), job.last_start or _NEVER), job.number

    if not choices:
        return None
    job, is_split = choices[min(choices, key=rank)]
    return job.id, is_split
