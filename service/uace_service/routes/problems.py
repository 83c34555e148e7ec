"""Translating every error into an RFC 9457 problem document or, for a browser, a page."""

import logging
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from uace.contract.error_codes import HTTP_STATUS
from uace.contract.jobs import Problem
from uace.errors import UaceError, describe_errors
from uace_service.routes import cookies, views
from uace_service.store.database import OUTAGE, outage_error

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "30"}, 503: {"Retry-After": "5"}}
log = logging.getLogger(__name__)


def declare(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Build the OpenAPI `responses` of a route that can answer with these errors."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def _translate(request: Request, error: Exception) -> UaceError:
    match error:
        case UaceError():
            return error
        case RequestValidationError():
            errors = [{**entry, "loc": entry["loc"][1:2]} for entry in error.errors()]
            detail = f"Correct the request. {describe_errors(errors)}"
            return UaceError("invalid_parameter", detail, str(errors[0]["loc"][0]))
        case HTTPException(status_code=404):
            return UaceError("not_found", "There is no such route. /docs lists them.")
        case HTTPException(status_code=405):
            return UaceError("method_not_allowed", f"This route does not take {request.method}. See /docs.")
        case HTTPException() | ClientDisconnect():
            cause = getattr(error, "detail", "the client disconnected")
            return UaceError("malformed_request", f"The body could not be read ({cause}). Send it again.")
    if isinstance(error, OUTAGE):
        log.warning("The database failed: %s", error)
        return outage_error(error)
    return UaceError("internal_error", "The service failed unexpectedly. The operator's log has the cause.")


def _methods(request: Request) -> list[str]:
    """List the methods that this path takes. Starlette would name only those of the first route that has the path."""
    asked = {key: request.scope[key] for key in ("type", "path", "root_path", "headers")}
    return [
        method
        for method in ("GET", "HEAD", "POST", "DELETE")
        if any(route.matches(asked | {"method": method})[0] is Match.FULL for route in request.app.routes)
    ]


def _respond(request: Request, error: Exception) -> Response:
    failure = _translate(request, error)
    status = HTTP_STATUS.get(failure.code, 422)
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=failure.code,
        detail=failure.detail,
        part=failure.part,
    )
    headers = _HEADERS.get(status) or getattr(error, "headers", None)
    if failure.code == "too_many_reads":
        headers = {"Retry-After": "5"}
    if status == 405:
        headers = {"Allow": ", ".join(_methods(request))}
    path = request.scope["path"].removeprefix(views.root_of(request))
    is_a_browser = cookies.is_a_browser(request)
    # Users of the web app get its sign-in page instead of the browser's Basic prompt, which has no way to sign out.
    uses_the_app = is_a_browser and (path in ("", "/") or path.startswith("/app/") or bool(cookies.token(request)))
    wants_html = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    if status == 401 and wants_html and not uses_the_app:
        headers = {"WWW-Authenticate": 'Basic realm="uace: any name, and the API key as the password"'}
    if not is_a_browser:
        return Response(problem.model_dump_json(), status, headers, MEDIA_TYPE)
    if status == 401:
        wanted = f"{quote(path)}?{request.url.query}".removesuffix("?") if request.method == "GET" else "/"
        page = views.show(request, "sign_in", None, status, wanted=wanted)
    else:
        page = views.show(request, "error", None, status, problem=problem)
    page.headers.update(headers or {})
    return page


def install(app: FastAPI) -> None:
    for kind in (UaceError, RequestValidationError, HTTPException, ClientDisconnect, *OUTAGE, Exception):
        app.add_exception_handler(kind, _respond)
