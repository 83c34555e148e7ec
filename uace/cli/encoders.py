"""`uace encoders`: which there are, and fetching one ahead of time."""

import os
from typing import Annotated

import typer

from uace.cli.display import show_encoders
from uace.cli.processes import become, python
from uace.client import Client

commands = typer.Typer()
encoders = typer.Typer()
commands.add_typer(encoders, name="encoders")


@encoders.callback(invoke_without_command=True)
def list_encoders(
    context: typer.Context,
    url: Annotated[str | None, typer.Option(envvar="UACE_URL", help="Ask this service, not this machine.")] = None,
) -> None:
    """List the encoders, which tell how far an image shows a concept."""
    if context.invoked_subcommand:
        return
    if url is None:
        become(python("uace_workers.encoders.commands"), os.environ)
    with Client(url) as client:
        show_encoders(client.encoders())


@encoders.command()
def fetch(
    name: Annotated[str | None, typer.Argument(help="From `uace encoders`.", show_default="the default")] = None,
) -> None:
    """Download an encoder to this machine, and check that it works."""
    become(python("uace_workers.encoders.commands", f"--fetch={name or ''}"), os.environ)
