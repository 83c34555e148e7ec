"""Rules that are being tried on a job. A draft never changes, so its address always shows the same rules."""

import hashlib

import sqlalchemy as sa

from uace.errors import UaceError
from uace_service.store.database import first_row, insert
from uace_service.store.tables import rule_drafts


def save(db: sa.Engine, job_id: str, rules: str) -> str:
    """Store the rules' JSON and return the draft's id, which is the same for the same text."""
    draft_id = hashlib.sha256(rules.encode()).hexdigest()[:16]
    with db.begin() as connection:
        new = insert(connection, rule_drafts).values(job_id=job_id, id=draft_id, rules=rules)
        connection.execute(new.on_conflict_do_nothing())
    return draft_id


def read(db: sa.Engine, job_id: str, draft_id: str) -> str:
    query = sa.select(rule_drafts.c.rules).where(rule_drafts.c.job_id == job_id, rule_drafts.c.id == draft_id)
    row = first_row(db, query) if draft_id.isalnum() else None
    if row is None:
        raise UaceError("not_found", "The job has no such draft of rules.", "draft")
    return str(row.rules)
