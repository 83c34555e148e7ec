"""The operator's commands. They join `uace` through an entry point, so this module must be quick to import."""

import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from uace.cli.display import messages
from uace_service.embedded import embedded, listen
from uace_service.stop_signals import stop_on_signals

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")]
DataDir = Annotated[
    Path | None,
    typer.Option(file_okay=False, help="Where SQLite and files are kept.", show_default="./uace-data"),
]
Anonymous = Annotated[bool, typer.Option("--allow-anonymous", help="Listen beyond loopback with no API keys.")]
# How `uace serve` starts its own API and worker, which then stop when it does.
Embedded = Annotated[bool, typer.Option("--embedded", hidden=True)]

commands = typer.Typer()
keys = typer.Typer(help="Manage API keys.", no_args_is_help=True)
commands.add_typer(keys, name="keys")


def set_environment(data_dir: Path | None, *, allow_anonymous: bool = False) -> None:
    """Turn the flags that were given into settings, for this process and those that it starts."""
    if data_dir:
        os.environ["UACE_DATA_DIR"] = str(data_dir)
    if allow_anonymous:
        os.environ["UACE_ALLOW_ANONYMOUS"] = "true"


@commands.command()
def serve(
    host: Host = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None, allow_anonymous: Anonymous = False
) -> None:
    """Run the API and one worker on SQLite, with no other servers."""
    stopping = stop_on_signals()
    set_environment(data_dir, allow_anonymous=allow_anonymous)
    with embedded(host, port, os.environ, stopping) as service:
        messages.print(f"Serving on {service.url} (try {service.url}/docs). Ctrl-C stops it.")
        while not stopping.wait(0.5):
            service.check()


@commands.command()
def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = None,
    allow_anonymous: Anonymous = False,
    is_embedded: Embedded = False,
    descriptor: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the HTTP API alone."""
    set_environment(data_dir, allow_anonymous=allow_anonymous)
    listener = listen(host, port) if descriptor is None else socket.socket(fileno=descriptor)
    from uace_service import operations

    operations.api(listener, embedded=is_embedded)


@commands.command()
def migrate(
    data_dir: DataDir = None,
    wait: Annotated[bool, typer.Option("--wait", help="Before an upgrade, wait for all workers to stop.")] = False,
) -> None:
    """Create or upgrade the database's tables."""
    set_environment(data_dir)
    from uace_service import operations

    operations.migrate(wait=wait)


@commands.command()
def check(data_dir: DataDir = None) -> None:
    """Exit with 0 if the database, the broker and the storage can be reached from here, and the disks have room."""
    set_environment(data_dir)
    from uace_service import operations

    operations.check()


@commands.command()
def purge(
    owner: Annotated[str, typer.Argument(help="From `uace keys list`, or `local`.")], data_dir: DataDir = None
) -> None:
    """Remove all of an owner's jobs, files and cache entries. Its keys stay."""
    set_environment(data_dir)
    from uace_service import operations

    operations.purge(owner)


@keys.command("create")
def create_key(
    owner: Annotated[str, typer.Argument(help="Keys of one owner share jobs and files.")],
    data_dir: DataDir = None,
) -> None:
    """Print a new key. Once there is one, every request needs one."""
    set_environment(data_dir)
    from uace_service import operations

    operations.create_key(owner)


@keys.command("list")
def list_keys(data_dir: DataDir = None) -> None:
    """Print each key's id, owner, date and state."""
    set_environment(data_dir)
    from uace_service import operations

    operations.list_keys()


@keys.command("revoke")
def revoke_key(key_id: Annotated[str, typer.Argument(help="From `uace keys list`.")], data_dir: DataDir = None) -> None:
    """Make a key stop working. Its owner's jobs stay."""
    set_environment(data_dir)
    from uace_service import operations

    operations.revoke_key(key_id)


@keys.command("webhook-secret")
def webhook_secret(owner: Annotated[str, typer.Argument(help="From `uace keys list`.")]) -> None:
    """Print the secret that verifies this owner's webhooks and no other's: one for each in UACE_WEBHOOK_SECRET."""
    from uace_service import operations

    operations.webhook_secret(owner)
