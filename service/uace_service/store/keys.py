"""API keys, and the browser sessions that they open. Each is 256 random bits, so a plain SHA-256 is safe to store."""

import hashlib
import re
import secrets
from typing import Any

import sqlalchemy as sa

from uace.errors import UaceError
from uace_service.store import spare_room
from uace_service.store.database import first_row, now
from uace_service.store.tables import api_keys, sessions

SESSION_SECONDS = 14 * 24 * 3600
_ANY = sa.select(api_keys.c.id).limit(1)
_ACTIVE = sa.select(api_keys.c.id, api_keys.c.owner).where(
    api_keys.c.sha256 == sa.bindparam("digest"), api_keys.c.revoked_at.is_(None)
)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def check_owner(owner: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", owner):  # It becomes a folder name.
        raise UaceError("invalid_owner", "Name the owner with lower-case letters, digits, - and _.")


def create(db: sa.Engine, owner: str) -> str:
    """Create and return a new key, `uace_<id>_<secret>`. All keys of one owner see the same jobs."""
    check_owner(owner)
    key_id = secrets.token_hex(4)
    key = f"uace_{key_id}_{secrets.token_hex(32)}"
    with db.begin() as connection:
        connection.execute(api_keys.insert().values(id=key_id, owner=owner, sha256=_digest(key), created_at=now()))
    return key


def revoke(db: sa.Engine, key_id: str) -> None:
    revoked_at = sa.func.coalesce(api_keys.c.revoked_at, now())
    with spare_room.borrowed(db), db.begin() as connection:
        update = api_keys.update().where(api_keys.c.id == key_id).values(revoked_at=revoked_at)
        if not connection.execute(update).rowcount:
            raise UaceError("not_found", f"No key has the id {key_id!r}. See `uace keys list`.")


def list_all(db: sa.Engine) -> list[sa.Row[Any]]:
    with db.connect() as connection:
        return list(connection.execute(sa.select(api_keys).order_by(api_keys.c.created_at)))


def any_created(db: sa.Engine) -> bool:
    """Return whether a key was ever created. Revoked keys count: revoking the last one must not open the service."""
    return first_row(db, _ANY) is not None


def owner_of(db: sa.Engine, key: str) -> str | None:
    row = first_row(db, _ACTIVE, digest=_digest(key))
    return row.owner if row else None


def open_session(db: sa.Engine, key: str) -> str | None:
    """Return the token of a new session, or None if the key is invalid. Revoking the key ends the session."""
    if not (row := first_row(db, _ACTIVE, digest=_digest(key))):
        return None
    token = secrets.token_hex(32)
    with spare_room.borrowed(db), db.begin() as connection:  # The web app is a way to delete jobs.
        connection.execute(sessions.delete().where(sessions.c.expires_at < now()))
        connection.execute(
            sessions.insert().values(sha256=_digest(token), key_id=row.id, expires_at=now(SESSION_SECONDS))
        )
    return token


def close_session(db: sa.Engine, token: str) -> None:
    with db.begin() as connection:
        connection.execute(sessions.delete().where(sessions.c.sha256 == _digest(token)))


def owner_of_session(db: sa.Engine, token: str) -> str | None:
    query = sa.select(api_keys.c.owner).join(sessions, sessions.c.key_id == api_keys.c.id)
    is_valid = (sessions.c.sha256 == _digest(token)) & (sessions.c.expires_at > now()) & api_keys.c.revoked_at.is_(None)
    row = first_row(db, query.where(is_valid))
    return row.owner if row else None
