"""Fifty clients poll while another uploads a gigabyte."""

import http.client
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rig import hardware, medians, peak_memory, production, time_job
from benchmarks.shared import Setup, scratch, table

CLIENTS = 50


def _measure(stack: Any, job_id: str, upload: Path, pause: float) -> dict[str, float]:
    done = threading.Event()

    def poll(client: int) -> list[tuple[float, bool]]:
        connection, polls = http.client.HTTPConnection("127.0.0.1", stack.port), []
        time.sleep(random.Random(client).random() * pause)
        while not done.is_set():
            started = time.perf_counter()
            connection.request("GET", f"/explanations/{job_id}")
            response = connection.getresponse()
            response.read()
            polls.append((time.perf_counter() - started, response.status != 200))
            time.sleep(pause)
        connection.close()
        return polls

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients, started = pool.map(poll, range(CLIENTS)), time.perf_counter()
        try:
            command = ["curl", "-sSf", "--noproxy", "*", "-F", f"file=@{upload}", f"{stack.url}/artifacts"]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        finally:
            done.set()
        took = time.perf_counter() - started
        seconds, errors = np.array([entry for polls in clients for entry in polls]).T
    return {
        "Upload, s": took,
        "Polls": len(seconds),
        "Median, ms": float(np.median(seconds)) * 1000,
        "p99, ms": float(np.percentile(seconds, 99)) * 1000,
        "API peak, MB": peak_memory(stack.api.pid) / 1e6,
        "Errors": errors.sum(),
    }


def run(setup: Setup) -> str:
    folder, rows = setup.data / "cifar10-clip", []
    with scratch() as name:
        upload, rng = Path(name) / "upload", np.random.default_rng(0)
        with upload.open("wb") as file:
            file.writelines(rng.bytes(10**7) for _ in range(100))
        for pause, label in ((1, "1 s, as `Retry-After` asks"), (0.2, "0.2 s")):
            runs = []
            for _ in range(setup.runs):
                with production() as stack:
                    job = time_job(stack, {}, activations=folder / "activations.npz", concepts=folder / "concepts.txt")
                    runs.append(_measure(stack, job.id, upload, pause))
            figures = medians(runs) | {"Errors": sum(entry["Errors"] for entry in runs)}
            rows.append([label, *figures.values()])
    return f"{hardware(setup.runs)}\n" + table(["Pause between polls", *figures], rows, 0)
