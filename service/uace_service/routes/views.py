"""Answering a browser with a page of the app."""

from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import ChoiceLoader, PackageLoader

from uace.report import pages
from uace_service.routes import cookies
from uace_service.store import keys
from uace_service.store.database import OUTAGE

_APP = "uace_service.web"
_SCRIPTS = ("forms.js", "memory.js", "live.js", "times.js", "upload.js", "label.js")
# The app's pages extend and include the report's.
_templates = pages.templates.overlay(loader=ChoiceLoader([PackageLoader(_APP), PackageLoader("uace.report")]))


def root_of(request: Request) -> str:
    return request.app.state.backend.settings.path_prefix


def show(request: Request, template: str, owner: str | None, status: int = 200, /, **values: Any) -> Response:
    cookie = cookies.token(request) or cookies.new_token()
    who = owner if getattr(request.state, "signed_in", False) else None
    if owner is None:  # An error page, or the sign-in page. It must not hide a live session.
        with suppress(*OUTAGE):
            who = keys.owner_of_session(request.app.state.backend.db, cookie) if status != 503 else None
    frame = {"root": root_of(request), "csrf": cookies.form_token(cookie), "who": who}
    script = pages.assets("common.js") + pages.assets(*_SCRIPTS, package=_APP)
    style = pages.assets("style.css") + pages.assets("app.css", package=_APP)
    text = pages.render_with(_templates.get_template(f"app/{template}.html"), script, style, "'self'", frame | values)
    response = HTMLResponse(text, status, {"Content-Security-Policy": "frame-ancestors 'none'"})
    if not cookies.token(request):
        cookies.set_token(request, response, cookie)
    return response


def go(request: Request, path: str) -> Response:
    """Send the browser to a page after a change. The app's script, which posts the forms, asks for the address."""
    if request.headers.get("accept") == "application/json":
        return JSONResponse({"page": root_of(request) + path})
    return RedirectResponse(root_of(request) + path, 303)


def download(content: str, name: str, media_type: str) -> Response:
    return Response(content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=media_type)
