"""An hour of `uace serve`: idle, and then with a job a minute. Nothing may grow, and nothing may be warned of."""

import re
import time
from pathlib import Path

import psutil

from benchmarks.servers import Deployment
from benchmarks.shared import Setup, scratch, table
from uace import Client

IDLE_MINUTES, MINUTES, EVERY = 20, 60, 10


def _held(stack: Deployment) -> list[float]:
    """Count over all of the service's processes: descriptors, connections to its two databases, and megabytes."""
    processes = [serve := psutil.Process(stack.api.pid), *serve.children(recursive=True)]
    return [
        sum(process.num_fds() for process in processes),
        sum(file.path.endswith(".db") for process in processes for file in process.open_files()),
        sum(process.memory_info().rss for process in processes) / 1e6,
    ]


def run(setup: Setup) -> str:
    data, rows = setup.data / "cifar10-clip", []
    with scratch() as folder, Deployment(Path(folder)) as stack, Client(stack.url) as client:
        stack.start()
        started = time.monotonic()
        for minute in range(1, MINUTES + 1):
            if minute > IDLE_MINUTES:
                job = client.submit(
                    activations=data / "activations.npz", concepts=data / "concepts.txt", options={"seed": minute}
                )
                client.report(client.wait(job.id).id)
            time.sleep(max(0, started + 60 * minute - time.monotonic()))
            if minute == 1 or minute % EVERY == 0:
                rows.append([minute, max(0, minute - IDLE_MINUTES), *_held(stack)])
                print(rows[-1], flush=True)
        warnings = re.findall(r"WARNING|ERROR|Warning:|Traceback", Path(folder, "log").read_text())
    header = ["Minute", "Jobs done", "Descriptors", "Database connections", "Resident MB"]
    return f"{table(header, rows, 0)}\nThe log had {len(warnings)} warnings or errors.\n"
