"""What the API and worker processes share: logging, and the wording of start-up errors."""

import logging
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from uace.errors import UaceError
from uace_service import logs
from uace_service.settings import Settings
from uace_service.store.database import OUTAGE

_Arguments = ParamSpec("_Arguments")


def start_logging(settings: Settings, *, embedded: bool) -> None:
    """Set up a server's logging. An embedded one only warns, since `uace serve` shares a person's terminal."""
    logs.configure(settings.log_format, logging.WARNING if embedded else logging.INFO)


def command(function: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Decorate an operator's command, so that it ends with a message and the exit code 1 rather than a traceback."""

    @wraps(function)
    def run(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> None:
        for ending in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) is signal.default_int_handler:  # Servers have their own ways to stop.
                signal.signal(ending, signal.SIG_DFL)
        logs.configure("text")
        try:
            function(*arguments, **keywords)
        except (UaceError, OSError) as error:
            sys.exit(f"Error: {error}")
        except OUTAGE as error:
            sys.exit(f"Error: the database did not answer. Check UACE_DATABASE_URL. {getattr(error, 'orig', error)}")

    return run
