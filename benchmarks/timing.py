"""Wall-clock time from POST to `succeeded`, on the embedded service."""

import os
import re
import statistics
import time
from pathlib import Path

from benchmarks.shared import Setup, table
from uace import Client
from uace.cli.processes import throwaway

RUNS = 3


def run(setup: Setup) -> str:
    folder, rows = setup.data / "cifar10-clip", []
    with throwaway() as service, Client(service.url) as client:
        for methods in (["uace"], ["uace", "ycbm", "ocbm", "bayes", "bayes_mc"]):
            seconds = []
            for _ in range(RUNS):
                started = time.perf_counter()
                options = {"methods": methods}
                job = client.submit(
                    activations=folder / "activations.npz", concepts=folder / "concepts.txt", options=options
                )
                client.wait(job.id)
                seconds.append(time.perf_counter() - started)
            rows.append([", ".join(f"`{name}`" for name in methods), statistics.median(seconds)])
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = f"On {os.cpu_count()} cores of {processor[1] if processor else 'an unnamed processor'}, with no GPU.\n"
    return "\n".join([hardware, table(["Methods", f"Seconds, median of {RUNS}"], rows, 1)])
