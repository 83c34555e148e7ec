"""Rendering HTML. A page is one file: its style, script, numbers and pictures are all inside it."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from uace_service.stored_edits import SIDES, picture_name
from uace_service.web.overview import headline, troubled
from uace_service.web.terms import TERMS

APP_SCRIPTS = ("live", "upload", "label")
# Words between backticks, except within the quotes around a user's own text.
_CODE = re.compile(r"(?<!\w)&#(39|34);.*?&#\1;(?!\w)|`([^`]+)`|(?<![\w.])[-−](?=0\.0+\b)|(?<=[ (])(-)(?=\d)")


def prose(text: str) -> Markup:
    """Show a message: its code as code, and its numbers with a real minus sign, or none before zero."""

    def shown(match: re.Match[str]) -> str:
        return match[0] if match[1] else f"<code>{match[2]}</code>" if match[2] else "−" if match[3] else ""

    return Markup(_CODE.sub(shown, str(escape(text))))


def _places(value: float | None) -> str:
    return "–" if value is None else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} h"
    )


_pages = Environment(
    loader=PackageLoader("uace_service.web"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_pages.filters |= {"places": _places, "prose": prose, "duration": _duration}
_pages.globals |= {"sides": SIDES, "picture_name": picture_name, "as_json": partial(json.dumps, ensure_ascii=False)}
_pages.globals |= {"headline": headline, "troubled": troubled, "terms": TERMS}


@cache
def _joined(*names: str) -> tuple[str, str]:
    """Return these files as one text, and its digest as a content security policy names it."""
    text = "".join(files("uace_service.web").joinpath("assets", name).read_text(encoding="utf-8") for name in names)
    return text, f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(template: str, scripts: Sequence[str] = (), *, is_served: bool = False, **values: Any) -> str:
    """Render a page whose own policy allows only its one script and style. Unless `is_served`, it can fetch nothing."""
    script, script_digest = _joined("common.js", *(f"{name}.js" for name in scripts))
    style, style_digest = _joined("style.css", *(["app.css"] if is_served else []))
    reach = "'self'" if is_served else "'none'"
    policy = (
        f"default-src 'none'; img-src data:; style-src {style_digest}; script-src {script_digest}; "
        f"connect-src {reach}; form-action {reach}; base-uri 'none'"
    )
    return _pages.get_template(template).render(policy=policy, style=style, script=script, **values)


def data_urls(jpegs: Mapping[str, bytes]) -> dict[str, str]:
    return {name: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" for name, jpeg in jpegs.items()}
