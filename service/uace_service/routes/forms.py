"""Reading requests' bodies, and describing them in OpenAPI.

FastAPI's own form parameters would read the whole body before the key is checked, and would ignore a
misspelt or repeated part.
"""

import io
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypeVar

from fastapi import Query, Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.types import Message

from uace.errors import UaceError, describe_errors, quote_some
from uace.inputs.text import read_text
from uace.storage.blobs import blob_errors
from uace_service.settings import ServiceSettings

_MAX_OPTIONS_BYTES = 4_000_000
_BYTES_A_WRITE = 2_000_000
_Model = TypeVar("_Model", bound=BaseModel)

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

    check_size(int(request.headers.get("content-length", 0)))
    with blob_errors():
        limited = Request(request.scope, receive)
        async with limited.form(max_files=20, max_fields=20, max_part_size=_MAX_OPTIONS_BYTES) as form:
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
        with read_text(part.file, "options") as text:
            part = text.read(_MAX_OPTIONS_BYTES)
    return (part or "").removeprefix("\ufeff").strip() or "{}"


async def read_json(request: Request, model: type[_Model], part: str) -> _Model:
    """Parse the body as JSON into `model`, whatever the content type says: `curl -d` labels any body as a form."""
    return parse_json(await read_body(request, part), model, part)


async def read_body(request: Request, part: str) -> str:
    body = io.BytesIO()
    async for piece in request.stream():
        if body.tell() + body.write(piece) > _MAX_OPTIONS_BYTES:
            raise UaceError("upload_too_large", f"The body is over {_MAX_OPTIONS_BYTES:,} bytes. Send less.", part)
    with read_text(body, part) as text:
        return text.read()


def parse_json(content: str, model: type[_Model], part: str) -> _Model:
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        raise UaceError(f"invalid_{part}", f"Correct the {part}. {describe_errors(error.errors())}", part) from error
