"""One owner floods the API with heavy reads of big jobs, while another polls and runs a small job."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np

from benchmarks.rig import hardware, peak_memory, production
from benchmarks.shared import Setup, scratch, table
from benchmarks.speed.scale import activations
from uace import Client
from uace_service.store import keys

READS = 32


def run(setup: Setup) -> str:
    data = setup.data / "cifar10-clip"
    with scratch() as folder, production() as stack:
        flooder, other = (keys.create(stack.backend.db, owner) for owner in ("flooder", "other"))
        with Client(stack.url, api_key=flooder) as client:
            big = activations(Path(folder), images=2000, concepts=500, classes=1000)
            one, two = (client.wait(client.submit(**big, options={"seed": seed}).id).id for seed in (0, 1))  # type: ignore[arg-type]
        routes = [f"compare/{two}", "report?top=all", f"compare/{two}", "report.html"]

        def read(number: int) -> int:
            url, headers = (
                f"{stack.url}/explanations/{one}/{routes[number % 4]}",
                {"Authorization": f"Bearer {flooder}"},
            )
            with httpx.stream("GET", url, headers=headers, timeout=None, trust_env=False) as response:
                for _ in response.iter_raw():
                    pass
            return response.status_code

        with ThreadPoolExecutor(READS) as pool, Client(stack.url, api_key=other, retries=0) as client:
            started, reads = time.perf_counter(), [pool.submit(read, number) for number in range(READS)]
            time.sleep(2)
            job, polls = client.submit(activations=data / "activations.npz", concepts=data / "concepts.txt"), []
            while not all(entry.done() for entry in reads):
                asked = time.perf_counter()
                job = client.get(job.id)  # With no retries, an error ends the study.
                polls.append(1000 * (time.perf_counter() - asked))
                time.sleep(0.1)
        assert job.status == "succeeded"
        assert job.finished_at
        statuses = Counter(entry.result() for entry in reads)
        row = [
            *(f"{statuses[200]} of {READS}", time.perf_counter() - started, len(polls)),
            *(*np.percentile(polls, [50, 99]).tolist(), (job.finished_at - job.created_at).total_seconds()),
            peak_memory(stack.api.pid) / 1e6,
        ]
    header = ["Reads answered", "In, s", "The other's polls", "Median, ms", "p99, ms", "Its job, s", "API peak, MB"]
    return f"{hardware(1)}\n{table(header, [row], 0)}"
