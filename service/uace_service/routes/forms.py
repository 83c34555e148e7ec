"""Reading requests' bodies, and describing them in OpenAPI.

FastAPI's own form parameters would read the whole body before the key is checked, and would ignore a
misspelt or repeated part.
"""

import io
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import Query, Request
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.types import Message

from uace.errors import UaceError, quote_some
from uace.inputs.text import read_text
from uace.storage.blobs import blob_errors
from uace.storage.room import check_room
from uace_service.settings import ServiceSettings

_MAX_OPTIONS_BYTES = 4_000_000
_BYTES_A_WRITE = 2_000_000
_SUBMISSIONS_AN_OWNER = 2
_T = TypeVar("_T")

Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="The last page's `next_cursor`.")]
TopQuery = Annotated[
    str, Query(pattern=r"^(all|[1-9][0-9]{0,8})$", description="How many concepts to list for each class, or `all`.")
]


def parse_top(top: str) -> int | None:
    return None if top == "all" else int(top)


def describe(files: Mapping[str, str], required: list[str], options: str | None = None) -> dict[str, Any]:
    """Build the `openapi_extra` of a multipart route. `files` maps fields to descriptions; `options` names a schema."""
    properties: dict[str, Any] = {
        name: {"type": "string", "format": "binary", "description": text} for name, text in files.items()
    }
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    form: dict[str, Any] = {"schema": schema}
    if options:
        properties["options"] = {
            "$ref": f"#/components/schemas/{options}",
            "description": "The job's options, as JSON.",
        }
        form["encoding"] = {"options": {"contentType": "application/json"}}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": form}}}


@asynccontextmanager
async def read_form(
    request: Request, known: Collection[str], settings: ServiceSettings
) -> AsyncIterator[dict[str, UploadFile | str]]:
    """Read a multipart form, and yield the parts that were filled in. Only `options` may be text, not a file."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        detail = "Send multipart/form-data, as `curl -F` does. To send no file, put only `options` in it."
        raise UaceError("unsupported_media_type", detail, "Content-Type")
    received = 0

    def check_size(size: int) -> None:
        if size > settings.max_upload_bytes:
            raise UaceError(
                "upload_too_large",
                f"The request is over {settings.max_upload_bytes:,} bytes (UACE_MAX_UPLOAD_BYTES). "
                "Send smaller files, or send each alone with `POST /artifacts`.",
            )
        check_room(Path(gettempdir()), size - received, settings)  # The form's files are spooled there.

    async def receive() -> Message:
        """Receive the body in large pieces, because writing each one to disk has to queue for the thread pool."""
        nonlocal received
        body = bytearray()
        while True:
            message = await request.receive()
            body += message.get("body", b"")
            check_size(received + len(body))
            if len(body) >= _BYTES_A_WRITE or not message.get("more_body"):
                received += len(body)
                return {**message, "body": bytes(body)}

    with blob_errors():
        check_size(int(request.headers.get("content-length", 0)))
        try:
            limited = Request(request.scope, receive)
            form = await limited.form(max_files=20, max_fields=20, max_part_size=_MAX_OPTIONS_BYTES)
        except HTTPException as error:
            if "maximum size" in error.detail:  # Starlette has no type for this error.
                raise _too_large("options") from error
            raise
        async with AsyncExitStack() as stack:
            stack.push_async_callback(form.close)
            parts: dict[str, UploadFile | str] = {}
            for name, value in form.multi_items():
                if name not in known:
                    detail = f"There is no part {name[:60]!r}. The parts are {quote_some(list(known), 20)}."
                    raise UaceError("unknown_part", detail, repr(name[:60])[1:-1])
                if value == "" or (isinstance(value, UploadFile) and not value.filename and not value.size):
                    continue  # A browser sends the fields that were left blank.
                if name in parts:
                    raise UaceError("conflicting_parts", f"`{name}` was sent twice. Send it once.", name)
                if isinstance(value, str) and name != "options":
                    detail = f"`{name}` was sent as text. Send it as a file; with curl, `-F {name}=@path`."
                    raise UaceError("not_a_file", detail, name)
                parts[name] = value
            yield parts


def options_text(part: UploadFile | str | None) -> str:
    if isinstance(part, UploadFile):
        if part.file.seek(0, os.SEEK_END) > _MAX_OPTIONS_BYTES:
            raise _too_large("options")
        with read_text(part.file, "options") as text:
            part = text.read()
    return (part or "").removeprefix("\ufeff").strip() or "{}"


async def read_body(request: Request, part: str) -> str:
    """Return the body as text, whatever the content type says: `curl -d` labels any body as a form."""
    body = io.BytesIO()
    async for piece in request.stream():
        if body.tell() + body.write(piece) > _MAX_OPTIONS_BYTES:
            raise _too_large(part)
    with read_text(body, part) as text:
        return text.read()


def _too_large(part: str) -> UaceError:
    detail = f"The size of the {part} is over the limit of {_MAX_OPTIONS_BYTES:,} bytes. Send less."
    return UaceError("upload_too_large", detail, part)


class SubmissionThreads:
    """The threads that parse and check submissions.

    Each owner has a few of their own, so a flood of submissions neither fills the thread pool that answers polls nor
    delays another owner's submission.
    """

    def __init__(self) -> None:
        self._limiters = defaultdict[str, anyio.CapacityLimiter](lambda: anyio.CapacityLimiter(_SUBMISSIONS_AN_OWNER))

    async def run(self, owner: str, work: Callable[[], _T]) -> _T:
        return await anyio.to_thread.run_sync(work, limiter=self._limiters[owner])
