"""Throwaway Postgres and Redis on free loopback ports, and the product's own processes around them.

The timing studies and the integration tests both run on these.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil
import psycopg
import redis

from uace_service.backend import open_backend
from uace_service.settings import ServiceSettings
from uace_service.store.schema import migrate

_T = TypeVar("_T")
UACE = [sys.executable, "-m", "uace"]
QUIET_BROWSER = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


class NotInstalledError(Exception):
    """A program that is needed is missing."""


def program(name: str, *globs: str) -> str:
    """Find a program on the PATH, or else by these patterns."""
    found = shutil.which(name) or next((str(path) for glob in globs for path in Path("/").glob(glob)), None)
    if not found:
        raise NotInstalledError(f"{name} is not installed")
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition: Callable[[], _T], seconds: float = 90, tolerate: Sequence[type[Exception]] = ()) -> _T:
    """Return the condition's first true value. The deadline only keeps a broken build from hanging."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) < seconds:
        with suppress(*tolerate):
            if value := condition():
                return value
        time.sleep(min(0.05 + waited / 8, 0.5))  # Eager polling would take the cores from what it waits for.
    raise TimeoutError(f"still false after {seconds} s")


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("UACE_")}


class Postgres:
    def __init__(self, *, fsync: bool = False) -> None:
        self.fsync = fsync
        self.bin = Path(program("initdb", "usr/lib/postgresql/*/bin/initdb")).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="uace-postgres-"))
        # It refuses to run as root.
        self.as_user: dict[str, Any] = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        if self.as_user:
            shutil.chown(self.folder, "nobody")
        self.port = free_port()
        self.url = f"postgresql://uace@127.0.0.1:{self.port}"
        options = ["-D", str(self.folder), "-U", "uace", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([self.bin / "initdb", *options], check=True, capture_output=True, **self.as_user)
        self.start()

    def start(self) -> None:
        options = [
            "-D",
            str(self.folder),
            "-p",
            str(self.port),
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-c",
            f"fsync={self.fsync}",
        ]
        self.process = subprocess.Popen([self.bin / "postgres", *options], stderr=subprocess.DEVNULL, **self.as_user)
        until(lambda: psycopg.connect(f"{self.url}/postgres"), tolerate=[psycopg.OperationalError]).close()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGQUIT)  # No checkpoint: the next start is a crash recovery.
        self.process.wait()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self) -> str:
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


class Redis:
    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self) -> None:
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(self.client.ping, tolerate=[redis.ConnectionError])

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Deployment:
    """The product, started by its own commands. With no Postgres it is `uace serve`."""

    def __init__(
        self,
        folder: Path,
        postgres: Postgres | None = None,
        environment: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> None:
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir(parents=True)
        self.redis = Redis() if postgres else None
        self.settings: dict[str, Any] = {"data_dir": str(folder / "data"), **settings}
        if postgres and self.redis:
            self.settings |= {"database_url": postgres.new_database(), "broker_url": self.redis.url}
        self.environment = {**clean_environment(), "TMPDIR": str(self.temporary), **(environment or {})}
        for name, value in self.settings.items():
            self.environment[f"UACE_{name.upper()}"] = value if isinstance(value, str) else json.dumps(value)
        self.processes: list[subprocess.Popen[bytes]] = []
        self.prefix: list[str] = []
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.backend = open_backend(ServiceSettings(**self.settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()
        if self.redis:
            self.redis.stop()
        self.backend.db.dispose()

    def log(self) -> str:
        return "".join(path.read_text()[-20_000:] for path in self.folder.glob("log"))

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen([*self.prefix, *UACE, *arguments], env=self.environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def start_api(self, command: str = "api", port: int | None = None) -> subprocess.Popen[bytes]:
        port = port or self.port
        process = self.spawn(command, "--port", str(port))
        url = f"http://127.0.0.1:{port}/healthz"
        until(lambda: process.poll() is not None or self.http.get(url).is_success, tolerate=[httpx.TransportError])
        assert process.poll() is None, self.log()
        return process

    def start(self, *, worker: bool = True) -> Self:
        if self.redis or not worker:
            migrate(self.backend.db)
            self.backend.broker.declare()
            self.worker = self.spawn("worker") if worker else None
            self.api = self.start_api()
        else:
            self.api = self.start_api("serve")
        return self

    def children(self) -> list[psutil.Process]:
        """List the processes that compute jobs, busy or warm."""
        found = []
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
                found += [child for child in family if "uace_workers.job_process" in child.cmdline()]
        return found
