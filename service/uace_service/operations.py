"""What `uace api`, `uace migrate`, `uace check` and `uace keys` do. The command line has parsed their arguments."""

import base64
import socket
import sys

from uace.errors import UaceError
from uace_service import forgetting, process
from uace_service.backend import Backend, open_backend
from uace_service.settings import ServiceSettings
from uace_service.store import jobs, keys, schema, spare_room
from uace_service.store.database import connect


def _open(*, upgrade: bool = False) -> Backend:
    backend = open_backend(ServiceSettings.load())
    with spare_room.borrowed(backend.db):  # The first connection to SQLite creates a file.
        if upgrade:
            schema.migrate(backend.db)
            backend.broker.declare()
        schema.check_schema(backend.db)
    return backend


@process.command
def api(listener: socket.socket, *, embedded: bool) -> None:
    from uace_service.server import serve  # Imported here, so that the other commands start quickly.

    serve(_open(), listener, embedded=embedded)


@process.command
def migrate(*, wait: bool) -> None:
    if wait:
        schema.wait_for_old_workers(connect(ServiceSettings.load()))
    _open(upgrade=True)


@process.command
def check() -> None:
    _open().check()


@process.command
def purge(owner: str) -> None:
    keys.check_owner(owner)
    backend = _open()
    count = len(jobs.ids_of(backend.db, owner))
    forgetting.purge(backend, owner)
    print(f"Removed {count:,} jobs of {owner}, and its files and cache.", file=sys.stderr)


@process.command
def create_key(owner: str) -> None:
    # A first key can be made before `uace serve` has ever run.
    print(keys.create(_open(upgrade=not ServiceSettings.load().database_url).db, owner))
    print("This key is shown only once. From now on, every request needs a key.", file=sys.stderr)


@process.command
def list_keys() -> None:
    for key in keys.list_all(_open().db):
        print(key.id, key.owner, f"{key.created_at:%Y-%m-%d}", "revoked" if key.revoked_at else "active")


@process.command
def webhook_secret(owner: str) -> None:
    settings = ServiceSettings.load()
    if not settings.webhook_hosts:
        raise UaceError("invalid_settings", "Webhooks are off. Set UACE_WEBHOOK_HOSTS and UACE_WEBHOOK_SECRET.")
    for key in settings.webhook_keys_of(owner):
        print(f"whsec_{base64.b64encode(key).decode()}")


@process.command
def revoke_key(key_id: str) -> None:
    keys.revoke(_open().db, key_id)
