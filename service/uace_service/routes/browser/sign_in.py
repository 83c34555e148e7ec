"""Signing in with an API key, and out."""

import re

from fastapi import APIRouter, Request, Response

from uace.errors import UaceError
from uace_service.routes import cookies, views
from uace_service.routes.access import BackendOf
from uace_service.routes.browser.posts import Fields
from uace_service.store import keys

router = APIRouter(prefix="/app")


@router.get("/sign-in")
def ask_for_a_key(request: Request) -> Response:
    return views.show(request, "sign_in", None, wanted="/")


@router.post("/sign-in")
def sign_in(request: Request, backend: BackendOf, fields: Fields) -> Response:
    wanted = fields.get("wanted", "/")
    wanted = wanted if re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else "/"  # Never another site.
    if not (token := keys.open_session(backend.db, fields.get("key", "").strip())):
        raise UaceError("invalid_parameter", "That key is unknown or revoked.", "key")
    keys.close_session(backend.db, cookies.token(request))
    cookies.set_token(request, response := views.go(request, wanted), token)
    return response


@router.post("/sign-out")
def sign_out(request: Request, backend: BackendOf, _: Fields) -> Response:
    keys.close_session(backend.db, cookies.token(request))
    cookies.set_token(request, response := views.go(request, "/"), cookies.new_token(signed_out=True))
    return response
