"""CSRF protection for the web app's POST requests, and reading their form fields."""

import hmac
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from uace.errors import UaceError
from uace_service.routes import cookies, forms

_MOST_FIELDS = 200


def _check(request: Request, sent: str) -> None:
    cookie = cookies.token(request)
    # Cookies are shared with other ports and subdomains, whose pages could plant one.
    is_ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (cookie and is_ours and hmac.compare_digest(sent.encode(), cookies.form_token(cookie).encode())):
        detail = "The form is from another site, or from before you signed in or out. Reload the page and try again."
        raise UaceError("stale_form", detail)
    request.state.has_csrf_token = True


async def _fields(request: Request) -> dict[str, str]:
    body = await forms.read_body(request, "form")
    if body.count("&") >= _MOST_FIELDS:
        raise UaceError("malformed_request", f"The form has more than {_MOST_FIELDS} fields. Reload the page.")
    fields = dict(await run_in_threadpool(parse_qsl, body))
    _check(request, fields.pop("csrf", ""))
    return fields


async def _header(request: Request) -> None:
    _check(request, request.headers.get("x-csrf-token", ""))


Fields = Annotated[dict[str, str], Depends(_fields)]
# As a route's `dependencies`, these run before authentication, which needs their result.
FORM = [Depends(_fields)]
UPLOAD = [Depends(_header)]
