"""Starting the service's processes. The CLI runs them rather than importing them, and so stays light."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import httpx

from uace.errors import UaceError

# A run's own service must not find its way into a production stack that the shell is set up for.
_SHARED_STATE = ("UACE_DATABASE_URL", "UACE_BROKER_URL", "UACE_STORAGE_URL", "UACE_REQUIRE_KEYS")


def python(module: str, *arguments: str) -> list[str]:
    """-P keeps a user's own `service` or `workers` folder from being imported in place of ours."""
    return [sys.executable, "-P", "-m", module, *arguments]


def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals reach the real one."""
    os.execve(command[0], command, environment)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        detail = f"Cannot listen on {host} port {port} ({error.strerror}). Choose another --host or --port."
        raise UaceError("cannot_listen", detail) from error
    listener.set_inheritable(True)
    return listener


@dataclass(frozen=True)
class Service:
    url: str
    processes: dict[str, subprocess.Popen[bytes]]

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise UaceError("service_stopped", f"The {name} stopped, with exit code {process.returncode}.")


@contextmanager
def embedded(host: str, port: int, environment: Mapping[str, str]) -> Iterator[Service]:
    """Migrate, then run the API and one worker. Both stop when this process does, even by `kill -9`."""
    environment = {"UACE_LOG_FORMAT": "text", **environment}
    with ExitStack() as stack:
        with listen(host, port) as listener:
            if subprocess.run(python("uace_service.commands", "migrate"), env=environment).returncode:
                raise UaceError("service_stopped", "The database could not be prepared.")
            commands = {
                "API": (
                    python("uace_service.commands", "api", "--embedded", f"--value={listener.fileno()}"),
                    [listener.fileno()],
                ),
                "worker": (python("uace_workers.runtime.worker", "--embedded"), []),
            }
            reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            service = Service(str(httpx.URL(scheme="http", host=reachable, port=listener.getsockname()[1])), {})
            stack.callback(_stop, service)
            for name, (command, descriptors) in commands.items():
                service.processes[name] = subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
        while not _answers(service.url):
            service.check()
            time.sleep(0.1)
        yield service


@contextmanager
def throwaway() -> Iterator[Service]:
    """An embedded service on a free port, whose data goes when it does. Only its cache stays, for the next one."""
    from platformdirs import user_cache_dir  # The client alone is installed without it.

    with TemporaryDirectory(prefix="uace-") as folder:
        environment = {name: value for name, value in os.environ.items() if name.upper() not in _SHARED_STATE}
        environment["UACE_CACHE_DIR"] = environment.get("UACE_CACHE_DIR") or user_cache_dir()
        with embedded("127.0.0.1", 0, environment | {"UACE_DATA_DIR": folder}) as service:
            yield service


def with_settings(data_dir: Path | None, *, allow_anonymous: bool = False) -> dict[str, str]:
    """This process's environment, with the flags that were given as settings."""
    environment = dict(os.environ)
    if data_dir:
        environment["UACE_DATA_DIR"] = str(data_dir)
    if allow_anonymous:
        environment["UACE_ALLOW_ANONYMOUS"] = "true"
    return environment


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", timeout=2, trust_env=False).is_success
    return False


def _stop(service: Service) -> None:
    for process in service.processes.values():
        process.send_signal(signal.SIGTERM)
    for process in service.processes.values():
        with process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
