"""What the API and worker processes share: logging, and the wording of start-up errors."""

import logging
import sys
from collections.abc import Callable

from service.store.database import OUTAGE
from uace.errors import UaceError


def run(main: Callable[[], object]) -> None:
    """Run a process's main function, ending with a message rather than a traceback where possible."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("service", "workers"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        main()
    except (UaceError, OSError) as error:
        sys.exit(f"Error: {error}")
    except OUTAGE as error:
        sys.exit(f"Error: the database did not answer. Check UACE_DATABASE_URL. {getattr(error, 'orig', error)}")
