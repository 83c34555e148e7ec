"""Starting a whole service on this machine: the API and one worker, each in a process of its own."""

import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from uace.errors import UaceError


def _uace(*arguments: str) -> list[str]:
    """Build the command line of a `uace` subprocess. -P keeps the current folder's modules from being imported."""
    return [sys.executable, "-P", "-m", "uace", *arguments]


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        detail = f"Cannot listen on {host} port {port} ({error.strerror}). Choose another --host or --port."
        raise UaceError("cannot_listen", detail) from error
    return listener


@dataclass(frozen=True)
class Service:
    url: str
    processes: dict[str, subprocess.Popen[bytes]]

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise UaceError("service_stopped", f"The {name} stopped, with exit code {process.returncode}.")


def _migrate(environment: Mapping[str, str]) -> None:
    done = subprocess.run(_uace("migrate"), env=environment, capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        sys.stderr.write(done.stderr)
        raise UaceError("service_stopped", "The database could not be prepared.")


@contextmanager
def embedded(host: str, port: int, environment: Mapping[str, str], stopping: threading.Event) -> Iterator[Service]:
    """Migrate, then run the API and one worker. Both stop when this process does, even by `kill -9`."""
    environment = {"UACE_LOG_FORMAT": "text", **environment}
    with ExitStack() as stack:
        with listen(host, port) as listener:
            _migrate(environment)
            commands = {
                "API": (_uace("api", "--embedded", f"--descriptor={listener.fileno()}"), [listener.fileno()]),
                "worker": (_uace("worker", "--embedded"), []),
            }
            reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            service = Service(_url(reachable, listener.getsockname()[1]), {})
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
        while not (_answers(service.url) or stopping.wait(0.1)):
            service.check()
        yield service


def _url(host: str, port: int) -> str:
    import httpx

    return str(httpx.URL(scheme="http", host=host, port=port))


def _answers(url: str) -> bool:
    import httpx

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
