"""Fair scheduling: which job or shard a free worker takes next."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from uace.running.splitting import ROLES, Role
from uace_service.settings import ServiceSettings
from uace_service.store import jobs, shards, tables
from uace_service.store.database import first_row
from uace_service.store.leases import Claim

_NEVER = datetime.min.replace(tzinfo=UTC)
_job = tables.jobs.c
_shard = tables.shards.c
_other_job = tables.jobs.alias().c

_ANYTHING_WAITS = sa.select(1).where(
    sa.exists().where(_job.status == "queued") | sa.exists().where(_shard.holder.is_(None))
)
_OWNERS_LAST_START = (
    sa.select(_other_job.started_at)
    .where(_other_job.owner == _job.owner, _other_job.started_at.is_not(None))
    .order_by(_other_job.number.desc())
    .limit(1)
    .scalar_subquery()
)
_JOBS = sa.select(_job.id, _job.owner, _job.number, _job.status, _job.served_at, _OWNERS_LAST_START.label("last_start"))
_OLDEST_QUEUED_OF_EACH_OWNER = _JOBS.where(
    _job.number.in_(
        sa.select(sa.func.min(_other_job.number)).where(_other_job.status == "queued").group_by(_other_job.owner)
    )
)


def anything_waits(db: sa.Engine) -> bool:
    return first_row(db, _ANYTHING_WAITS) is not None


def claim_next(
    db: sa.Engine, settings: ServiceSettings, roles: Collection[Role] = ROLES, *, only_unserved: bool = False
) -> Claim | None:
    """Claim the next job or shard for a worker with these roles, or return None if none waits.

    With `only_unserved`, consider only the owners who have no worker at all.
    """
    while job := _next_job(db, roles, only_unserved):
        if job.status == "queued":
            claim = jobs.claim(db, job.id, settings)
        else:
            claim = shards.claim(db, job.id, roles, settings)
        if claim:  # Another worker may have been quicker.
            return claim
    return None


def _running_jobs(roles: Collection[Role]) -> sa.Select[Any]:
    of_job = _shard.job_id == _job.id
    return _JOBS.where(_job.status == "running").add_columns(
        _job.lease_until,
        sa.select(sa.func.count(_shard.holder)).where(of_job).scalar_subquery().label("leased_shards"),
        sa.exists().where(of_job, _shard.holder.is_(None), _shard.role.in_(roles)).label("needs_worker"),
        sa.exists().where(of_job, _shard.role == "estimates").label("can_resume"),
    )


def _next_job(db: sa.Engine, roles: Collection[Role], only_unserved: bool) -> Any:
    """Return the next job of the owner with the fewest workers. In a tie, the owner who was served longest ago wins."""
    with db.connect() as connection:
        queued = connection.execute(_OLDEST_QUEUED_OF_EACH_OWNER).all() if "estimates" in roles else []
        running = connection.execute(_running_jobs(roles)).all()

    oldest_queued = {job.owner: job for job in queued}
    candidates = {}
    for owner in {job.owner for job in (*queued, *running)}:
        own = [job for job in running if job.owner == owner]
        last_shard = max((job.served_at or _NEVER for job in own), default=_NEVER)
        if job := _next_of_owner(oldest_queued.get(owner), own, last_shard):
            workers = sum(entry.leased_shards + (entry.lease_until is not None) for entry in own)
            last_served = max(last_shard, job.last_start or _NEVER)
            if not (only_unserved and workers):
                candidates[workers, last_served, job.number] = job
    return candidates[min(candidates)] if candidates else None


def _next_of_owner(oldest_queued: Any, running: Sequence[Any], last_shard: datetime) -> Any:
    """Choose among one owner's jobs. `last_shard` is when one of its split jobs last got a worker.

    A split job whose shards are all done resumes first. Otherwise the split jobs take turns, with each other and with
    the oldest queued job, so that no job waits for all of another's shards.
    """
    waiting = [job for job in running if job.needs_worker]
    if not waiting:
        return oldest_queued
    split = min(waiting, key=lambda job: (not job.can_resume, job.served_at or _NEVER, job.number))
    if oldest_queued is None or split.can_resume or last_shard < split.last_start:
        return split
    return oldest_queued
