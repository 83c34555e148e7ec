"""The page of the commands and their flags, from Typer."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer

from tools.reference.markdown import described, link, literal, table
from uace.cli import app
from uace_service import cli as service
from uace_workers import cli as workers


def page() -> Iterator[str]:
    root = typer.main.get_group(app)
    groups = [root, typer.main.get_group(service.commands), typer.main.get_group(workers.commands)]
    commands = {name: command for group in groups for name, command in _below("uace", group)}
    texts = {name: described(command.help, f"The command {name}") for name, command in commands.items()}
    yield "# Commands"
    yield described(root.help, "The command uace")
    yield table(
        ["Command", "Purpose"], [[link(f"`{name}`"), text.partition("\n\n")[0]] for name, text in texts.items()]
    )
    for name, command in commands.items():
        yield f"## `{name}`"
        yield texts[name]
        shown = [parameter for parameter in command.params if not parameter.hidden]
        yield table(["Argument or flag", "Default", "Meaning"], [_row(name, parameter) for parameter in shown])


def _below(name: str, group: Any) -> Iterator[tuple[str, Any]]:
    for word, command in getattr(group, "commands", {}).items():
        yield f"{name} {word}", command
        yield from _below(f"{name} {word}", command)


def _row(command: str, parameter: Any) -> list[str]:
    is_argument = parameter.param_type_name == "argument"
    name = (parameter.metavar or parameter.name.upper()) if is_argument else parameter.opts[0]
    meaning = described(parameter.help, f"{name} of {command}")
    if get_origin(parameter.type_descriptor.annotation) is Literal:
        meaning += f" Give {' or '.join(map(literal, get_args(parameter.type_descriptor.annotation)))}."
    if parameter.envvar:
        meaning += f" `{parameter.envvar}` sets it too."
    if parameter.required:
        default = "required"
    elif isinstance(parameter.show_default, str):
        default = parameter.show_default
    else:
        default = literal(str(parameter.default)) if parameter.default else ""
    return [f"`{name}`", default, meaning]
