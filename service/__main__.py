"""The processes behind `uace api`, `uace migrate` and `uace keys`. The CLI parses users' arguments."""

import argparse
import logging
import socket
import sys

import uvicorn

from service import process
from service.app import create_app
from service.backend import Backend, open_backend
from service.lifeline import stop_with_parent
from service.routes.access import is_loopback
from service.routes.request_log import logged
from service.settings import load_settings
from service.store import keys
from service.store.schema import check_schema, migrate
from uace.errors import UaceError


def _serve(backend: Backend, descriptor: int, *, embedded: bool) -> None:
    listener = socket.socket(fileno=descriptor)
    host = listener.getsockname()[0]
    settings = backend.settings
    if not (is_loopback(host) or settings.require_keys or settings.allow_anonymous or keys.any_created(backend.db)):
        raise UaceError(
            "no_keys",
            f"With no API keys, anyone who can reach {host} could use the service. "
            "Run `uace keys create <owner>` first, or pass --allow-anonymous.",
        )
    if embedded:
        stop_with_parent()
    process.start_logging(settings, embedded=embedded)
    logging.getLogger("service").info("Listening on %s port %d", *listener.getsockname()[:2])
    app = create_app(backend)
    config = uvicorn.Config(
        logged(app), interface="asgi3", log_config=None, access_log=False, timeout_graceful_shutdown=10
    )
    server = uvicorn.Server(config)
    app.state.is_stopping = lambda: server.should_exit
    server.run([listener])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["api", "check", "migrate", "create-key", "list-keys", "revoke-key"])
    parser.add_argument("--value")
    parser.add_argument("--embedded", action="store_true")
    arguments = parser.parse_args()
    backend = open_backend(load_settings())

    # A first key can be made before `uace serve` has ever run.
    if arguments.command == "migrate" or (arguments.command == "create-key" and not backend.settings.database_url):
        migrate(backend.db)
        backend.broker.declare()
    check_schema(backend.db)
    match arguments.command:
        case "api":
            _serve(backend, int(arguments.value), embedded=arguments.embedded)
        case "check":
            backend.check()
        case "create-key":
            print(keys.create(backend.db, arguments.value))
            print("This key is shown only once. From now on, every request needs a key.", file=sys.stderr)
        case "list-keys":
            for key in keys.list_all(backend.db):
                print(key.id, key.owner, f"{key.created_at:%Y-%m-%d}", "revoked" if key.revoked_at else "active")
        case "revoke-key":
            keys.revoke(backend.db, arguments.value)


if __name__ == "__main__":
    process.run(main)
