"""Authentication. Routes read their own bodies, so this runs before any upload is accepted."""

from base64 import b64decode
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from uace.errors import UaceError
from uace.settings import ANONYMOUS_OWNER
from uace_service.backend import Backend
from uace_service.routes import cookies
from uace_service.store import keys

_bearer = HTTPBearer(auto_error=False, description="A key from `uace keys create`, once any has been created.")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _backend(request: Request) -> Backend:
    return request.app.state.backend


BackendOf = Annotated[Backend, Depends(_backend)]


def _owner(
    request: Request,
    backend: BackendOf,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> str:
    # A browser adds its cookie to other sites' requests too, so anything but a GET also needs a CSRF token.
    may_use_cookie = request.method == "GET" or getattr(request.state, "has_csrf_token", False)
    token = cookies.token(request) if may_use_cookie and not bearer else ""
    if token and (owner := keys.owner_of_session(backend.db, token)):
        request.state.signed_in = True
        return owner
    key = bearer.credentials if bearer else _browsers_key(request)
    if key and (owner := keys.owner_of(backend.db, key)):
        request.state.signed_in = True
        return owner
    if backend.settings.require_keys or keys.any_created(backend.db):
        cause = "The API key is unknown or revoked" if key else "The request has no API key"
        detail = f"{cause}. Send `Authorization: Bearer <key>`, with a key from `uace keys create`."
        raise UaceError("unauthorized", detail, "Authorization")

    # Without API keys, any web page open on this machine could post here (CSRF), or read results by pointing its own
    # host name at 127.0.0.1 (DNS rebinding).
    host = request.headers.get("host", "")
    origin = request.headers.get("origin")
    cross_site = origin is not None and origin.partition("://")[2] != host
    if cross_site or not (backend.settings.allow_anonymous or _names_loopback(host)):
        detail = "Without API keys the service answers only at localhost, and not to other sites. Create a key."
        raise UaceError("forbidden_origin", detail, "Origin" if cross_site else "Host")
    return ANONYMOUS_OWNER


def _browsers_key(request: Request) -> str | None:
    """Return the HTTP Basic password as the API key. Only GET may use it, since browsers also send it cross-site."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if request.method == "GET" and scheme.lower() == "basic" and not cookies.has_signed_out(request):
        with suppress(ValueError):
            return b64decode(encoded).decode().partition(":")[2]
    return None


def _names_loopback(host_header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


Owner = Annotated[str, Depends(_owner)]
