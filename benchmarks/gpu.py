"""The pipeline on a GPU, against the same machine's CPU and against baseline A. It needs no server."""

import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import cpu_count

from benchmarks.archives import photographs
from benchmarks.baselines import plain_loop
from benchmarks.nightly import OPTIONS, random_encoder
from benchmarks.rig import apart, listing, medians
from benchmarks.shared import Setup, scratch, table
from uace.contract.options import Options
from uace.contract.parts import Part
from uace.stats.agreement import top_overlap
from uace.stats.columns import Floats
from uace_service.blobs import identify
from uace_service.results import Results
from uace_service.settings import Settings
from uace_workers.caller import Caller
from uace_workers.explanation import pipeline
from uace_workers.work import Work

MANY = 3000
CASES: dict[str, dict[str, Any]] = {
    "CPU": {"device": "cpu"},
    "GPU": {"device": "cuda"},
    "GPU, `float16`": {"device": "cuda", "encoder_precision": "float16"},
    "GPU, batches of 128": {"device": "cuda", "batch_size": 128},
}


@dataclass(frozen=True)
class _Measured:
    seconds: dict[str, float]
    rate: float
    gigabytes: float
    results: Results


def _explain(paths: dict[Part, Path], settings: dict[str, Any]) -> tuple[float, Results]:
    """With an empty cache."""
    with scratch() as folder, ExitStack() as stack:
        files: dict[Part, Any] = {part: stack.enter_context(path.open("rb")) for part, path in paths.items()}
        inputs = {part: identify(file)[0] for part, file in files.items()}
        options = Options.parse(OPTIONS | {"concept_source": "clip"})
        work, started = Work("local", inputs, options, Settings(data_dir=folder, **settings)), time.perf_counter()
        results = pipeline.run(files, work, Caller())
        return time.perf_counter() - started, results


def _measure(paths: dict[Part, Path], many: Path, settings: dict[str, Any], runs: int) -> _Measured:
    results = _explain(paths, settings)[1]  # It pays for imports and the encoder's load.
    jobs = [_explain(paths, settings) for _ in range(runs)]
    seconds = medians([{"in all": took} | job.summary.provenance.seconds for took, job in jobs])
    if settings["device"] == "cpu":
        return _Measured(seconds, results.summary.provenance.images.used / seconds["images"], np.nan, results)
    large = [_explain(paths | {"dataset": many}, settings)[1].summary.provenance for _ in range(runs)]
    rate = statistics.median(job.images.used / job.seconds["images"] for job in large)
    return _Measured(seconds, rate, torch.cuda.max_memory_reserved() / 1e9, results)


def _baseline(paths: dict[Part, Path], encoder: Path, runs: int) -> dict[str, float]:
    concepts = paths["concepts"].read_text().splitlines()
    loops = [plain_loop(paths["model"], encoder, paths["dataset"], concepts, "cuda")[0] for _ in range(runs + 1)]
    return medians([seconds | {"in all": sum(seconds.values())} for seconds in loops[1:]])


def _by_image(results: Results, kind: str) -> Floats:
    order = np.lexsort(results.measurements["pixels", 0].T)
    return np.array([column[order] for (name, _), column in results.measurements.items() if name == kind])


def _differences(one: Results, other: Results) -> list[str]:
    first, second = (np.stack([entry.columns for entry in results.classes]) for results in (one, other))
    return [
        *(f"{np.abs(_by_image(one, kind) - _by_image(other, kind)).max():.0e}" for kind in ("logit", "similarity")),
        f"{np.abs(first['effect'] - second['effect']).max():.0e}",
        f"{np.nanmean(top_overlap(first['score'], second['score'])):.2%}",
        f"{np.count_nonzero(first['significant'] != second['significant']):,} of {second['significant'].sum():,}",
    ]


def run(setup: Setup) -> str:
    if not torch.cuda.is_available():
        return ""
    with scratch() as name:
        encoder, large = random_encoder(Path(name) / "encoder"), photographs(setup, Path(name), MANY)
        paths: dict[Part, Path] = {
            "model": large["model"],
            "dataset": setup.data / "coco/images.zip",
            "concepts": setup.data / "cifar10-clip/concepts.txt",
        }
        baseline, encoders = apart(_baseline, paths, encoder, setup.runs), {"encoders": {"timed": str(encoder)}}
        cases = {}
        for case, settings in CASES.items():
            cases[case] = apart(_measure, paths, large["dataset"], settings | encoders, setup.runs, tuned=True)
            print(f"{case}: {listing(cases[case].seconds)}; {cases[case].rate:.0f} images a second", flush=True)
    speeds = [
        [case, found.seconds.pop("in all"), listing(found.seconds), f"{found.rate:,.0f}", found.gigabytes]
        for case, found in cases.items()
    ]
    reference = cases.pop("CPU").results
    differences = [[case, *_differences(found.results, reference)] for case, found in cases.items()]
    return (
        f"Medians of {setup.runs} runs on one {torch.cuda.get_device_name()} and {cpu_count()} cores, with torch "
        f"{torch.__version__}.\nBaseline A on the GPU, in seconds: {listing(baseline)}.\n\n"
        + table(["Device", "Seconds", "Seconds by stage", "Images a second", "GPU memory, GB"], speeds, 1)
        + "\n"
        + table(
            ["Against the CPU", "Logits", "Similarities", "Effects", "Top ten shared", "`significant` flags changed"],
            differences,
        )
    )
