"""For timing: the production stack on loopback, fresh processes, and a watch on memory."""

import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from benchmarks.servers import Deployment, Postgres
from benchmarks.shared import scratch
from uace import Client
from uace.networks.precision import cpu_has_bfloat16
from uace.running.process_tuning import environment

_T = TypeVar("_T")


def hardware(runs: int) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = processor[1] if processor else "an unnamed processor"
    taken = f"Medians of {runs} runs" if runs > 1 else "One run"
    bfloat16 = "with" if cpu_has_bfloat16() else "without"
    return f"{taken} on {os.cpu_count()} cores of {name}, {bfloat16} bfloat16 instructions and with no GPU.\n"


def apart(function: Callable[..., _T], *arguments: Any, tuned: bool = False) -> _T:
    """Call it in a new process. `tuned` gives that the environment of a worker's child."""
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, environment() if tuned else {}), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def medians(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {key: statistics.median(row[key] for row in rows) for key in rows[0]}


def listing(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{step} {value:.1f}" for step, value in seconds.items() if value >= 0.05)


@contextmanager
def production(workers: int = 1, **settings: Any) -> Iterator[Any]:
    """An API, and one worker or none, on new Postgres and Redis, with an empty cache."""
    postgres = Postgres(fsync=True)
    try:
        with scratch() as folder, Deployment(Path(folder), postgres, **settings) as stack:
            stack.start(worker=bool(workers))
            time.sleep(4)  # The worker has no route that says it is up.
            yield stack
    finally:
        postgres.close()


def peak_memory(pid: int) -> int:
    """The most bytes that a process has had resident."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


@dataclass(frozen=True)
class Timed:
    id: str
    seconds: float
    """From the start of the POST until a poll says `succeeded`."""
    stages: dict[str, float]
    memory: int
    """The most that a worker's child has held."""


def time_job(stack: Any, options: Mapping[str, Any], **files: Any) -> Timed:
    with Client(stack.url) as client:
        started = time.perf_counter()
        job = client.submit(options=options, **files)
        while job.status in ("queued", "running"):
            time.sleep(0.05 + (time.perf_counter() - started) / 100)
            job = client.get(job.id)
        seconds = time.perf_counter() - started
        client.wait(job.id)
        stages = client.report(job.id, top=1, classes=[0]).provenance.seconds
    memory = max((peak_memory(child.pid) for child in stack.children()), default=0)
    return Timed(job.id, seconds, stages | {"the rest": seconds - sum(stages.values())}, memory)


def time_and_memory(jobs: Sequence[Timed]) -> tuple[float, float]:
    """Median seconds and gigabytes."""
    return statistics.median(job.seconds for job in jobs), statistics.median(job.memory for job in jobs) / 1e9
