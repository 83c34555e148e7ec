"""Where a command finds a finished job. An argument is the path of a result file, or the id of a service's job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from uace.cli.display import follow
from uace.cli.flags import is_file
from uace.client.client import Client
from uace.errors import require_full_package

if TYPE_CHECKING:
    from uace.cli.local_jobs import LocalJobs


@contextmanager
def finished_jobs(url: str, arguments: Sequence[str], timeout: float | None = None) -> Iterator["Client | LocalJobs"]:
    """Wait for the arguments that are job ids. Then yield the client or, if any argument is a file, `LocalJobs`."""
    if all(map(is_file, arguments)):
        yield local_jobs()
        return
    with Client(url) as client:
        for argument in arguments:
            if not is_file(argument):
                follow(client, argument, timeout)
        yield local_jobs(client) if any(map(is_file, arguments)) else client


def local_jobs(client: Client | None = None) -> "LocalJobs":
    require_full_package("Running a job or opening a result file without a service")
    from uace.cli.local_jobs import LocalJobs

    return LocalJobs(client)
