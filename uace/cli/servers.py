"""The operator's commands."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from uace.cli.display import messages
from uace.cli.processes import become, embedded, listen, python, with_settings

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")]
DataDir = Annotated[
    Path | None,
    typer.Option(file_okay=False, help="Where SQLite and files are kept.", show_default="./uace-data"),
]
Anonymous = Annotated[bool, typer.Option("--allow-anonymous", help="Listen beyond loopback with no API keys.")]

commands = typer.Typer()
keys = typer.Typer(help="Manage API keys.", no_args_is_help=True)
commands.add_typer(keys, name="keys")


@commands.command()
def serve(
    host: Host = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None, allow_anonymous: Anonymous = False
) -> None:
    """Run the API and one worker on SQLite, with no other servers."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    environment = with_settings(data_dir, allow_anonymous=allow_anonymous)
    with suppress(KeyboardInterrupt), embedded(host, port, environment) as service:
        messages.print(f"Serving on {service.url} (try {service.url}/docs). Ctrl-C stops it.")
        while True:
            service.check()
            time.sleep(0.5)


@commands.command()
def api(
    host: Host = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None, allow_anonymous: Anonymous = False
) -> None:
    """Run the HTTP API alone."""
    listener = listen(host, port)
    environment = with_settings(data_dir, allow_anonymous=allow_anonymous)
    become(python("uace_service.commands", "api", f"--value={listener.fileno()}"), environment)


@commands.command()
def worker(data_dir: DataDir = None) -> None:
    """Run one worker. It takes one job at a time."""
    become(python("uace_workers.runtime.worker"), with_settings(data_dir))


@commands.command()
def migrate(data_dir: DataDir = None) -> None:
    """Create or upgrade the database's tables."""
    become(python("uace_service.commands", "migrate"), with_settings(data_dir))


@keys.command("create")
def create_key(
    owner: Annotated[str, typer.Argument(help="Keys of one owner share jobs and files.")],
    data_dir: DataDir = None,
) -> None:
    """Print a new key. Once there is one, every request needs one."""
    become(python("uace_service.commands", "create-key", f"--value={owner}"), with_settings(data_dir))


@keys.command("list")
def list_keys(data_dir: DataDir = None) -> None:
    """Print each key's id, owner, date and state."""
    become(python("uace_service.commands", "list-keys"), with_settings(data_dir))


@keys.command("revoke")
def revoke_key(key_id: Annotated[str, typer.Argument(help="From `uace keys list`.")], data_dir: DataDir = None) -> None:
    """Make a key stop working. Its owner's jobs stay."""
    become(python("uace_service.commands", "revoke-key", f"--value={key_id}"), with_settings(data_dir))
