"""Running the API on a socket that the command line has opened."""

import logging
import socket

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from uace.errors import UaceError
from uace_service import process, stalls
from uace_service.app import create_app
from uace_service.backend import Backend
from uace_service.lifeline import stop_with_parent
from uace_service.routes.access import is_loopback
from uace_service.routes.request_log import logged
from uace_service.store import database, keys


class _Server(uvicorn.Server):
    """Closes the database as part of the shutdown. After that, uvicorn ends the process with the signal it caught."""

    def __init__(self, config: uvicorn.Config, backend: Backend) -> None:
        super().__init__(config)
        self._backend = backend

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        database.close(self._backend.db)


def _under(prefix: str, app: ASGIApp) -> ASGIApp:
    """Serve the application under a path prefix, whether or not the proxy strips the prefix from requests."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            path = scope["path"] if f"{scope['path']}/".startswith(f"{prefix}/") else prefix + scope["path"]
            scope = {**scope, "root_path": prefix, "path": path}
        await app(scope, receive, send)

    return handle if prefix else app


def serve(backend: Backend, listener: socket.socket, *, embedded: bool) -> None:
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
    logging.getLogger(__name__).info("Listening on %s port %d", *listener.getsockname()[:2])
    app = create_app(backend)
    config = uvicorn.Config(
        logged(_under(settings.path_prefix, app)),
        http=stalls.protocol(settings.stall_seconds),
        interface="asgi3",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=10,
    )
    server = _Server(config, backend)
    app.state.is_stopping = lambda: server.should_exit
    server.run([listener])
