"""A simulation: 32 real workers on real Postgres and Redis, with timed waits in place of the encoder."""

import io
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.rig import hardware, listing, production, time_job
from benchmarks.servers import until
from benchmarks.shared import Setup, scratch, table, zipped
from benchmarks.speed.waiting_worker import SECONDS_AN_IMAGE
from uace_service.store import counters

WORKERS, IMAGES = 32, 20_000


def noise_images(count: int, rng: np.random.Generator) -> dict[str, bytes]:
    files = {f"{at:05}.png": io.BytesIO() for at in range(count)}
    for file in files.values():
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(file, "PNG")
    return {name: file.getvalue() for name, file in files.items()}


def run(setup: Setup) -> str:
    rng = np.random.default_rng(0)
    files, features = noise_images(IMAGES, rng), rng.normal(size=(IMAGES, 512)).astype(np.float32)
    with scratch() as name, production(workers=0) as stack:
        np.savez(Path(name, "outputs.npz"), features=features, logits=features[:, :10], images=list(files))
        environment = stack.environment | {"OMP_NUM_THREADS": "1"}
        environment["PYTHONPATH"] = f"{Path(__file__).parents[2]}:{environment.get('PYTHONPATH', '')}"
        for _ in range(WORKERS):
            command = [sys.executable, "-m", "benchmarks.speed.waiting_worker"]
            stack.processes.append(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
            time.sleep(1)
        until(lambda: counters.snapshot(stack.backend.db).workers == WORKERS, 600)
        until(lambda: psutil.cpu_percent(2) < 30, 600)
        given = {"activations": Path(name, "outputs.npz"), "dataset": zipped(Path(name, "probe.zip"), files)}
        psutil.cpu_percent()
        job = time_job(stack, {"encoder": "demo"}, concepts=[f"concept {at}" for at in range(100)], **given)
        load = psutil.cpu_percent()
    waits = IMAGES * SECONDS_AN_IMAGE
    stages = {stage: seconds for stage, seconds in job.stages.items() if stage != "the rest"}
    rows = [[f"{waits:,.0f}", job.seconds, waits / job.seconds, f"{load:.0f}%", listing(stages)]]
    header = ["The waits alone, s", f"{WORKERS} workers, s", "Against the waits", "Cores busy", "Seconds, summed"]
    return f"{hardware(1)}\n" + table(header, rows, 1)
