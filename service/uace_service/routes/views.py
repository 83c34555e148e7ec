"""Answering a browser with a page of the app."""

from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from uace_service.routes import cookies
from uace_service.web import pages


def root_of(request: Request) -> str:
    return request.app.state.backend.settings.path_prefix


def show(request: Request, template: str, owner: str | None, status: int = 200, /, **values: Any) -> Response:
    cookie = cookies.token(request) or cookies.new_token()
    who = owner if getattr(request.state, "signed_in", False) else None
    frame = {"root": root_of(request), "csrf": cookies.form_token(cookie), "who": who}
    text = pages.render(f"app/{template}.html", pages.APP_SCRIPTS, is_served=True, **frame, **values)
    response = HTMLResponse(text, status, {"Content-Security-Policy": "frame-ancestors 'none'"})
    if not cookies.token(request):
        cookies.set_token(request, response, cookie)
    return response


def go(request: Request, path: str) -> Response:
    return RedirectResponse(root_of(request) + path, 303)
