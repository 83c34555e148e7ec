"""The `uace` command."""

import signal
import sys
import traceback
from importlib.metadata import entry_points
from typing import Annotated

import typer

from uace.cli import audit, decisions, demo, encoders, explain, jobs, report
from uace.cli.display import show_error
from uace.cli.repeats import refuse_repeated_flags
from uace.errors import UaceError
from uace.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (demo, audit, explain, jobs, report, decisions, encoders):
    app.add_typer(module.commands)
refuse_repeated_flags(app)


def add_operator_commands() -> None:
    """Add `uace serve`, `uace worker` and the like, which the service and the workers offer as entry points."""
    for entry in entry_points(group="uace.commands"):
        app.add_typer(entry.load())
    refuse_repeated_flags(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find out what an image classifier relies on, and how sure that answer is.

    The exit code is 0 for success or a pass, 1 for a failed gate, 2 for an error or a timeout, and 3 for an
    inconclusive gate. Progress goes to stderr.
    """


def main() -> None:
    # Clean up as on Ctrl-C, unless `nohup` asked otherwise.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    own_commands = typer.main.get_group(app).commands
    if own_commands.keys().isdisjoint(sys.argv[1:2]):
        add_operator_commands()
    try:
        app(prog_name="uace")
    except decisions.Concluded as verdict:
        sys.exit(verdict.args[0])
    except SystemExit as ending:
        if ending.code != decisions.EXIT_CODES["fail"]:
            raise
    except UaceError as error:
        show_error(error)
    except OSError as error:
        show_error(UaceError("file_error", str(error)))
    except Exception as error:  # Left to Python it would exit with 1, which means that a gate failed.
        traceback.print_exc()
        show_error(UaceError("internal_error", f"The command met an unexpected {type(error).__name__}."))
    sys.exit(decisions.EXIT_CODES["error"])
