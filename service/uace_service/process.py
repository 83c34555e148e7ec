"""What the API and worker processes share: logging, and the wording of start-up errors."""

import logging
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from uace.errors import UaceError
from uace_service import logs
from uace_service.settings import ServiceSettings
from uace_service.store.database import OUTAGE

_Arguments = ParamSpec("_Arguments")


def start_logging(settings: ServiceSettings, *, embedded: bool) -> None:
    """Set up a server's logging. Under `uace serve` it writes to a person's terminal, so it logs only warnings."""
    logs.configure(settings.log_format, logging.WARNING if embedded else logging.INFO)


def command(function: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Decorate an operator's command, so that it ends with a message and the exit code 1 rather than a traceback."""

    @wraps(function)
    def run(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> None:
        for ending in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) is signal.default_int_handler:  # Undo the CLI's handler: servers set their own.
                signal.signal(ending, signal.SIG_DFL)
        logs.configure("text")
        try:
            function(*arguments, **keywords)
        except (UaceError, OSError) as error:
            sys.exit(f"Error: {error}")
        except OUTAGE as error:
            sys.exit(f"Error: the database did not answer. Check UACE_DATABASE_URL. {getattr(error, 'orig', error)}")

    return run
