"""Middleware that gives each request an id and a log line, and marks what browsers get as `no-store`."""

import logging
import re
import time
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from uace_service import logs

_JOB = re.compile(r"/[a-z]+/([0-9a-f-]{36})")
log = logging.getLogger("uace_service.requests")


def logged(app: ASGIApp) -> ASGIApp:
    """Wrap the whole application, outside its error handling, so that a 500 also gets an id and a log line."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        request_id = given if re.fullmatch(r"[\w.:=-]{1,128}", given, re.ASCII) else uuid.uuid4().hex
        ids = {"request_id": request_id}
        started = time.perf_counter()
        status = 0
        logs.context.set(ids)

        def note_job(path: str) -> None:
            if job := _JOB.search(path):
                ids["job_id"] = job[1]

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                headers["X-Request-ID"] = request_id
                if headers.get("content-type", "").startswith("text/html") or "cookie" in Headers(scope=scope):
                    headers["Cache-Control"] = "no-store"
                note_job(headers.get("location", ""))
            await send(message)

        note_job(scope["path"])
        try:
            await app(scope, receive, answer)
        finally:
            method = scope["method"]
            path = scope["raw_path"].decode("latin-1")
            fields = {
                "method": method,
                "path": path,
                "status": status,
                "seconds": round(time.perf_counter() - started, 4),
            }
            log.info("%s %s %d", method, path, status, extra={"fields": fields})
        return None

    return handle
