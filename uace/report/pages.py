"""Rendering HTML. A page is one file: its style, script, numbers and pictures are all inside it."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from uace.report.links import check_anchor, class_anchor, unpassed_checks
from uace.report.overview import headline
from uace.report.terms import TERMS

# Words between backticks, except within the quotes around a user's own text.
_CODE = re.compile(r"(?<!\w)&#(39|34);.*?&#\1;(?!\w)|`([^`]+)`|(?<![\w.])[-−](?=0\.0+\b)|(?<=[ (])(-)(?=\d)")


def prose(text: str) -> Markup:
    """Format a message as HTML: backticks become `<code>`, and numbers get a real minus sign, except for -0.00."""

    def shown(match: re.Match[str]) -> str:
        if match[1]:
            return match[0]
        if match[2]:
            return f"<code>{match[2]}</code>"
        return "−" if match[3] else ""

    return Markup(_CODE.sub(shown, str(escape(text))))


def _places(value: float | None) -> str:
    return "–" if value is None else f"{round(value, 2) + 0.0:.2f}".replace("-", "−")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


templates = Environment(
    loader=PackageLoader("uace.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
templates.filters |= {"places": _places, "prose": prose, "duration": _duration}
templates.globals |= {"as_json": partial(json.dumps, ensure_ascii=False), "headline": headline, "terms": TERMS}
templates.globals |= {"check_anchor": check_anchor, "class_anchor": class_anchor, "unpassed_checks": unpassed_checks}


@cache
def assets(*names: str, package: str = "uace.report") -> str:
    """Return these scripts or style sheets as one text."""
    return "".join(files(package).joinpath("assets", name).read_text(encoding="utf-8") for name in names)


def render(template: str, scripts: Sequence[str] = (), **values: Any) -> str:
    """Render a page that works offline, and can fetch nothing."""
    script = assets("common.js", *(f"{name}.js" for name in scripts))
    return render_with(templates.get_template(template), script, assets("style.css"), "'none'", values)


def render_with(template: Template, script: str, style: str, may_contact: str, values: Mapping[str, Any]) -> str:
    """Render a page whose content security policy allows only this script and this style sheet.

    `may_contact` is the policy's source for requests and forms, such as `'self'`.
    """
    policy = (
        f"default-src 'none'; img-src data:; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}; "
        f"connect-src {may_contact}; form-action {may_contact}; base-uri 'none'"
    )
    return template.render(policy=policy, style=style, script=script, **values)


def _policy_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def data_urls(jpegs: Mapping[str, bytes]) -> dict[str, str]:
    return {name: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" for name, jpeg in jpegs.items()}
