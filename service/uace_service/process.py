"""What the API and worker processes share: logging, and the wording of start-up errors."""

import logging
import sys
from collections.abc import Callable

from uace.errors import UaceError
from uace_service import logs
from uace_service.settings import Settings
from uace_service.store.database import OUTAGE


def start_logging(settings: Settings, *, embedded: bool) -> None:
    """`uace serve` shares a person's terminal, so it only warns."""
    logs.configure(settings.log_format, logging.WARNING if embedded else logging.INFO)


def run(main: Callable[[], object]) -> None:
    """Run a process's main function, ending with a message rather than a traceback where possible."""
    logs.configure("text")
    try:
        main()
    except (UaceError, OSError) as error:
        sys.exit(f"Error: {error}")
    except OUTAGE as error:
        sys.exit(f"Error: the database did not answer. Check UACE_DATABASE_URL. {getattr(error, 'orig', error)}")
