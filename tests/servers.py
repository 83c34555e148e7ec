"""Throwaway servers on free loopback ports, and the product's own processes around them."""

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
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
import redis

from uace_service.backend import open_backend
from uace_service.settings import Settings
from uace_service.store.schema import migrate

UACE = [sys.executable, "-m", "uace"]


def unavailable(reason):
    """Skip, except in CI, which must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name, *globs):
    found = shutil.which(name) or next((str(path) for glob in globs for path in Path("/").glob(glob)), None)
    return found or unavailable(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=90, tolerate=()):
    """The condition's first true value. The deadline only keeps a broken build from hanging."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) < seconds:
        with suppress(*tolerate):
            if value := condition():
                return value
        time.sleep(min(0.05 + waited / 8, 0.5))  # Eager polling would take the cores from what it waits for.
    raise TimeoutError(f"still false after {seconds} s")


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("UACE_")}


class Postgres:
    def __init__(self, fsync=False):
        self.fsync = fsync
        self.bin = Path(program("initdb", "usr/lib/postgresql/*/bin/initdb")).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="uace-postgres-"))
        self.as_user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if self.as_user:
            shutil.chown(self.folder, "nobody")
        self.port = free_port()
        self.url = f"postgresql://uace@127.0.0.1:{self.port}"
        initdb = [self.bin / "initdb", "-D", self.folder, "-U", "uace", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, **self.as_user)
        self.start()

    def start(self):
        options = ["-D", self.folder, "-p", str(self.port), "-h", "127.0.0.1", "-k", "", "-c", f"fsync={self.fsync}"]
        self.process = subprocess.Popen([self.bin / "postgres", *options], stderr=subprocess.DEVNULL, **self.as_user)
        until(lambda: psycopg.connect(f"{self.url}/postgres").close() or True, tolerate=[psycopg.OperationalError])

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)  # No checkpoint: the next start is a crash recovery.
        self.process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}"


class Redis:
    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(self.client.ping, tolerate=[redis.ConnectionError])

    def stop(self):
        self.process.kill()
        self.process.wait()


class Stack:
    """The product, started by its own commands. With no Postgres it is `uace serve`."""

    def __init__(self, folder, postgres=None, environment=None, **settings):
        self.folder = folder
        self.temporary = folder / "tmp"
        self.temporary.mkdir(parents=True)
        self.redis = Redis() if postgres else None
        self.settings = {"data_dir": str(folder / "data"), **settings}
        if postgres:
            self.settings |= {"database_url": postgres.new_database(), "broker_url": self.redis.url}
        self.environment = clean_environment() | {"TMPDIR": str(self.temporary)} | (environment or {})
        for name, value in self.settings.items():
            self.environment[f"UACE_{name.upper()}"] = value if isinstance(value, str) else json.dumps(value)
        self.processes = []
        self.prefix = []
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        self.backend = open_backend(Settings(**self.settings))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()
        if self.redis:
            self.redis.stop()
        self.backend.db.dispose()
        print(self.log())

    def log(self):
        return "".join(path.read_text()[-20_000:] for path in self.folder.glob("log"))

    def run(self, *arguments):
        return subprocess.run([*UACE, *arguments], env=self.environment, capture_output=True, text=True, timeout=300)

    def spawn(self, *arguments):
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen([*self.prefix, *UACE, *arguments], env=self.environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def start_api(self, command="api", port=None):
        port = port or self.port
        process = self.spawn(command, "--port", str(port))
        url = f"http://127.0.0.1:{port}/healthz"
        until(lambda: process.poll() is not None or self.http.get(url).is_success, tolerate=[httpx.TransportError])
        assert process.poll() is None, self.log()
        return process

    def start(self, *, worker=True):
        if self.redis or not worker:
            migrate(self.backend.db)
            self.backend.broker.declare()
            self.worker = self.spawn("worker") if worker else None
            self.api = self.start_api()
        else:
            self.api = self.start_api("serve")
        return self

    def children(self):
        """The processes that compute jobs, busy or warm."""
        found = []
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
                found += [child for child in family if "uace_workers.runtime.job_process" in child.cmdline()]
        return found

    def post(self, options=None, headers=None, url="/explanations", **parts):
        files = {name: (name, part.read_bytes() if isinstance(part, Path) else part) for name, part in parts.items()}
        files["options"] = (None, options if isinstance(options, str) else json.dumps(options or {}))
        return self.http.post(url, files=files, headers=headers)

    def submit(self, options=None, **parts):
        response = self.post(options, **parts)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id):
        return self.http.get(f"/explanations/{job_id}").raise_for_status().json()

    def wait(self, job_id, condition=lambda job: job["finished_at"], seconds=240):
        return until(lambda: job if condition(job := self.job(job_id)) else None, seconds)

    def report(self, job_id, **params):
        job = self.wait(job_id)
        assert job["status"] == "succeeded", job["error"]
        response = self.http.get(job["links"]["report"], params={"top": "all"} | params)
        return response.raise_for_status().json()
