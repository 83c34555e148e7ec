"""`uace encoders`: listing the encoders, and fetching one ahead of time."""

from typing import Annotated

import typer

from uace import full_install
from uace.cli.display import messages, results, show_encoders
from uace.client import Client
from uace.progress import progress_bar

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
        sizes = full_install.load("uace_workers.encoders.commands:sizes", "Listing this machine's encoders")()
        here = {encoder.name: f"{size / 1e6:,.0f} MB" if size else "no" for encoder, size in sizes}
        show_encoders([encoder for encoder, _ in sizes], here)
        return
    with Client(url) as client:
        show_encoders(client.encoders())


@encoders.command()
def fetch(
    name: Annotated[str | None, typer.Argument(help="From `uace encoders`.", show_default="the default")] = None,
) -> None:
    """Download an encoder to this machine, and check that it works."""
    fetch_and_load = full_install.load("uace_workers.encoders.commands:fetch", "Fetching an encoder")
    with progress_bar(messages) as show:
        name, folder = fetch_and_load(name, show)
    results.print(f"{name} works, and its files are in {folder}")
