"""A browser's one cookie. It is the source of its forms' tokens and, once it has signed in, its session."""

import hashlib
import secrets

from fastapi import Request, Response

from uace_service.store.keys import SESSION_SECONDS

NAME = "uace"
_SIGNED_OUT = "out-"


def is_a_browser(request: Request) -> bool:
    """Return whether a person is opening a page. Some programs accept HTML too, but send neither of these."""
    return request.headers.get("sec-fetch-mode") == "navigate" or "upgrade-insecure-requests" in request.headers


def token(request: Request) -> str:
    return request.cookies.get(NAME, "")


def new_token(*, signed_out: bool = False) -> str:
    return _SIGNED_OUT * signed_out + secrets.token_hex(32)


def has_signed_out(request: Request) -> bool:
    """A browser goes on sending a Basic password until it is closed. After signing out, that must not count."""
    return token(request).startswith(_SIGNED_OUT)


def form_token(cookie: str) -> str:
    return hashlib.sha256(f"form {cookie}".encode()).hexdigest()


def set_token(request: Request, response: Response, cookie: str) -> None:
    is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    path = request.app.state.backend.settings.path_prefix or "/"
    response.set_cookie(NAME, cookie, SESSION_SECONDS, path=path, secure=is_secure, httponly=True, samesite="lax")
