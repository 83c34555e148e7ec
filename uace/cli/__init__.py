"""The `uace` command."""

import signal
import sys
from typing import Annotated

import typer

from uace import __version__
from uace.cli import demo, explain, servers
from uace.cli.display import messages
from uace.errors import UaceError

# The same as for a mistake in the arguments.
EXIT_ERROR = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (demo, explain, servers):
    app.add_typer(module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Which concepts an image classifier relies on, and how sure that answer is."""


def main() -> None:
    # Clean up as on Ctrl-C, unless `nohup` asked otherwise.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    try:
        app(prog_name="uace")
    except UaceError as error:
        messages.print(f"Error ({error.code}): {error}", style="red")
        sys.exit(EXIT_ERROR)
    except OSError as error:
        messages.print(f"Error: {error}", style="red")
        sys.exit(EXIT_ERROR)
