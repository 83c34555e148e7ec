"""`uace encoders`: listing the encoders, and fetching one ahead of time."""

from typing import Annotated

import typer

from uace.cli.display import messages, results, show_encoders
from uace.client.client import Client
from uace.errors import require_full_package
from uace.progress import progress_bar

commands = typer.Typer()
encoders = typer.Typer()
commands.add_typer(encoders, name="encoders")


@encoders.callback(invoke_without_command=True)
def list_encoders(
    context: typer.Context,
    url: Annotated[str | None, typer.Option(envvar="UACE_URL", help="Ask this service, not this machine.")] = None,
) -> None:
    """List the encoders, which score how well an image matches a concept."""
    if context.invoked_subcommand:
        return
    if url is None:
        require_full_package("Listing this machine's encoders")
        from uace.networks.encoders import commands as on_this_machine

        sizes = on_this_machine.sizes()
        here = {encoder.name: f"{size / 1e6:,.0f} MB" if size else "no" for encoder, size in sizes}
        show_encoders([encoder for encoder, _ in sizes], here)
        return
    with Client(url) as client:
        show_encoders(client.encoders())


@encoders.command()
def fetch(
    name: Annotated[str | None, typer.Argument(help="A name from `uace encoders`.", show_default="the default")] = None,
) -> None:
    """Download an encoder to this machine, and check that it works."""
    require_full_package("Fetching an encoder")
    from uace.networks.encoders import commands as on_this_machine

    with progress_bar(messages) as show:
        name, folder = on_this_machine.fetch(name, show)
    results.print(f"{name} works, and its files are in {folder}")
