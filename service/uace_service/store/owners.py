"""The lock that makes one owner's uploads, submissions and deletions pass their checks one at a time."""

import sqlalchemy as sa

from uace_service.store.database import insert
from uace_service.store.tables import owners


def lock(connection: sa.Connection, owner: str) -> None:
    """Lock the owner's row until the transaction ends. Take this lock before any other."""
    new = insert(connection, owners).values(name=owner)
    connection.execute(new.on_conflict_do_update(index_elements=["name"], set_={"name": owner}))
