"""The page of the public Python names, from their signatures and docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from typing import Any, get_args

from pydantic import BaseModel

import uace
from tools.reference.markdown import described, link, table
from tools.reference.schemas import Schemas


def page(schemas: Schemas) -> Iterator[str]:
    public = {f"uace.{name}": getattr(uace, name) for name in uace.__all__ if not name.startswith("_")}
    models = {name: it for name, it in public.items() if inspect.isclass(it) and issubclass(it, BaseModel)}
    functions = {name: it for name, it in public.items() if inspect.isfunction(it)}
    classes = {name: it for name, it in public.items() if name not in functions | models}
    yield "# Python"
    yield "These are all of the public names. [Using the API](../api.md) has examples."
    yield " · ".join(link(f"`{name}`") for name in functions | classes)
    for name, it in (functions | classes).items():
        yield f"## `{name}`"
        yield from _describe(name, it)
        yield from _members(it)
    yield "## Typed forms of the JSON"
    yield "These are Pydantic models, with the same fields as the JSON. In a `Rule`, the key `class` is `class_`."
    rows = [[f"`{name}`", schemas.link(it.__name__), described(it.__doc__, name)] for name, it in models.items()]
    yield table(["Class", "Fields", "Meaning"], rows)
    for model in models.values():
        yield from _members(model)


def _members(owner: Any) -> Iterator[str]:
    """Describe a class's own methods. Of a Pydantic model's, only the conversions are for users."""
    is_model = inspect.isclass(owner) and issubclass(owner, BaseModel)
    for name, member in vars(owner).items():
        is_public = name.startswith("to_") if is_model else not name.startswith("_")
        if is_public and (inspect.isfunction(member) or isinstance(member, cached_property)):
            yield f"### `{owner.__name__}.{name}`"
            yield from _describe(name, member)


def _describe(name: str, it: Any) -> Iterator[str]:
    text, _, arguments = described(it.__doc__, name).partition("\n\nArgs:\n")
    meanings = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", arguments, re.MULTILINE))
    parameters = list(_parameters(it)) if callable(it) and it is not uace.Explanation else None
    if parameters is not None:
        yield f"```text\n{_signature(name, parameters, it)}\n```"
    yield text
    if meanings and parameters:
        names = dict.fromkeys([*meanings, *(parameter.name for parameter in parameters)])
        rows = [[f"`{key}`", described(meanings.get(key), f"The argument {key} of {name}")] for key in names]
        yield table(["Argument", "Meaning"], rows)


def _parameters(function: Any) -> Iterator[inspect.Parameter]:
    """Yield the parameters without `self` and annotations, and with `**parts` spelt out."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            (parts,) = get_args(parameter.annotation)
            yield from (inspect.Parameter(part, parameter.KEYWORD_ONLY, default=None) for part in parts.__annotations__)
        elif parameter.name != "self":
            yield parameter.replace(annotation=parameter.empty)


def _signature(name: str, parameters: list[inspect.Parameter], function: Any) -> str:
    returned = inspect.signature(function).return_annotation
    shown = returned if isinstance(returned, str) else inspect.formatannotation(returned)
    result = "" if returned is None else " -> " + re.sub(r"\w+\.", "", shown)
    call = f"{name}{inspect.Signature(parameters)}{result}".replace("'", '"')
    return textwrap.fill(call, 90, subsequent_indent="    ")
