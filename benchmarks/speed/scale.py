"""Many images, and many classes and concepts."""

import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rig import hardware, production, time_and_memory, time_job
from benchmarks.shared import Setup, scratch, table


def activations(folder: Path, images: int, concepts: int, classes: int) -> dict[str, Path]:
    """512 features. Everything is a noisy view of 100 latent factors, so that every class is explained."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((images, 100), np.float32)

    def view(width: int) -> Any:
        mixed = latent @ rng.standard_normal((100, width), np.float32) / 10
        return mixed + rng.standard_normal((images, width), np.float32) / 3

    np.savez(folder / "a.npz", features=view(512), logits=view(classes), similarities=0.2 + view(concepts) / 50)
    (folder / "concepts.txt").write_text("\n".join(f"concept {at}" for at in range(concepts)))
    return {"activations": folder / "a.npz", "concepts": folder / "concepts.txt"}


def _one_class_seconds(stack: Any, job_id: str) -> float:
    seconds = []
    for index in range(21):
        started = time.perf_counter()
        stack.http.get(f"/explanations/{job_id}/report", params={"class_index": index}).raise_for_status()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def run(setup: Setup) -> str:
    rows, stored, read = [], [], []
    with scratch() as name:
        for images, concepts, classes in ((10_000, 730, 50), (100_000, 730, 50), (1000, 4750, 1000)):
            files, jobs = activations(Path(name), images, concepts, classes), []
            for _ in range(setup.runs):
                with production() as stack:
                    jobs.append(time_job(stack, {}, **files))
                    if classes == 1000:
                        stored.append(jobs[-1].stages["the rest"])
                        read.append(_one_class_seconds(stack, jobs[-1].id))
            rows.append([f"N = {images:,}, K = {concepts:,}, L = {classes:,}", *time_and_memory(jobs)])
    return (
        f"{hardware(setup.runs)}\n{table(['From `activations`, D = 512', 'Seconds', 'Peak GB'], rows, 1)}\n"
        f"Of the last job, storing in Postgres takes at most {statistics.median(stored):.1f} s "
        f"(all that is outside the child's stages), and one class's report {statistics.median(read) * 1000:.0f} ms.\n"
    )
