"""Answering a browser with a page of the app."""

from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import ChoiceLoader, PackageLoader

from uace.report import pages
from uace_service.routes import cookies

_APP = "uace_service.web"
# The app's pages extend and include the report's.
_templates = pages.templates.overlay(loader=ChoiceLoader([PackageLoader(_APP), PackageLoader("uace.report")]))


def root_of(request: Request) -> str:
    return request.app.state.backend.settings.path_prefix


def show(request: Request, template: str, owner: str | None, status: int = 200, /, **values: Any) -> Response:
    cookie = cookies.token(request) or cookies.new_token()
    who = owner if getattr(request.state, "signed_in", False) else None
    frame = {"root": root_of(request), "csrf": cookies.form_token(cookie), "who": who}
    script = pages.assets("common.js") + pages.assets("live.js", "upload.js", "label.js", package=_APP)
    style = pages.assets("style.css") + pages.assets("app.css", package=_APP)
    text = pages.render_with(_templates.get_template(f"app/{template}.html"), script, style, "'self'", frame | values)
    response = HTMLResponse(text, status, {"Content-Security-Policy": "frame-ancestors 'none'"})
    if not cookies.token(request):
        cookies.set_token(request, response, cookie)
    return response


def go(request: Request, path: str) -> Response:
    return RedirectResponse(root_of(request) + path, 303)
