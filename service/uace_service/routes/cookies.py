"""The web app's one cookie. CSRF tokens are derived from it, and after sign-in it is also the session token."""

import hashlib
import secrets

from fastapi import Request, Response

from uace_service.store.keys import SESSION_SECONDS

NAME = "uace"
_SIGNED_OUT = "out-"


def is_a_browser(request: Request) -> bool:
    """Return whether a person is opening a page, by headers that only browsers send. Programs may accept HTML too."""
    return request.headers.get("sec-fetch-mode") == "navigate" or "upgrade-insecure-requests" in request.headers


def token(request: Request) -> str:
    return request.cookies.get(NAME, "")


def new_token(*, signed_out: bool = False) -> str:
    prefix = _SIGNED_OUT if signed_out else ""
    return prefix + secrets.token_hex(32)


def has_signed_out(request: Request) -> bool:
    """Return whether to ignore HTTP Basic: a browser keeps sending that password after the user has signed out."""
    return token(request).startswith(_SIGNED_OUT)


def form_token(cookie: str) -> str:
    return hashlib.sha256(f"form {cookie}".encode()).hexdigest()


def set_token(request: Request, response: Response, cookie: str) -> None:
    is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    path = request.app.state.backend.settings.path_prefix or "/"
    response.set_cookie(NAME, cookie, SESSION_SECONDS, path=path, secure=is_secure, httponly=True, samesite="lax")
