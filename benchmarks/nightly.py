"""A first job and the jobs after it, against baseline A."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download

from benchmarks.baselines import plain_loop
from benchmarks.rig import Timed, apart, hardware, listing, medians, production, time_job
from benchmarks.shared import Setup, scratch, table
from uace.contract.options import Options
from uace.contract.parts import Part
from uace.pipelines.explanation.measure import measure
from uace.pipelines.explanation.read import read
from uace.running.stages import Stages
from uace.running.work import Work
from uace.stats.columns import Floats
from uace.storage.blobs import identify

OPTIONS = {"model": {"architecture": "timm:resnet18.a1_in1k"}, "encoder": "timed"}
COLD = "First job, on a worker that has just started"


def resnet() -> Path:
    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def random_encoder(folder: Path, architecture: str = "ViT-B-32-quickgelu") -> Path:
    """By default, ViT-B/32 as OpenAI's is built. Its speed does not depend on its weights."""
    torch.manual_seed(0)
    config = open_clip.get_model_config(architecture)
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return folder


def _similarities(stack: Any, paths: dict[Part, Path]) -> Floats:
    """Those that the service computed, from its cache, in the order of the images' names."""
    files = {part: path.open("rb") for part, path in paths.items()}
    options = Options.parse(OPTIONS | {"concept_source": "clip"})
    work = Work("local", {part: identify(file)[0] for part, file in files.items()}, options, stack.backend.settings)
    with read(files, work) as inputs:
        seen = measure(inputs, work, Stages(lambda _: None))
    assert not any(use.misses for use in seen.origin.cache.values())
    assert seen.rows.similarities is not None
    return seen.rows.similarities[np.argsort(seen.images)]


def run(setup: Setup) -> str:
    with scratch() as name:
        folder = Path(name)
        encoder = random_encoder(folder / "encoder")
        paths: dict[Part, Path] = {
            "model": resnet(),
            "dataset": setup.data / "coco/images.zip",
            "concepts": setup.data / "cifar10-clip/concepts.txt",
        }
        concepts = paths["concepts"].read_text().splitlines()
        with np.load(setup.data / "cifar10-clip/clip_embeddings.npz") as arrays:
            listed = {concept.casefold() for concept in concepts}
            others = sorted({str(concept).casefold() for concept in arrays["concepts"]} - listed)[:730]
        (folder / "others.txt").write_text("\n".join(others))
        weights = safetensors.torch.load_file(paths["model"])
        safetensors.torch.save_file(weights | {"fc.weight": weights["fc.weight"] * 1.01}, folder / "next.safetensors")
        other_options = {"target": "centred_logit", "seed": 1}
        changes: dict[str, tuple[dict[str, Any], dict[Part, Path]]] = {
            COLD: ({}, {}),
            "The same on a warm worker, with the cache emptied": ({}, {}),
            "New checkpoint": ({}, {"model": folder / "next.safetensors"}),
            "730 new concepts": ({}, {"concepts": folder / "others.txt"}),
            "Same inputs, other options": (other_options, {}),
            "The same, reporting ten classes": (other_options | {"classes": list(range(10))}, {}),
        }

        baselines, difference = [], 0.0
        jobs: dict[str, list[Timed]] = {case: [] for case in changes}
        for _ in range(setup.runs):
            seconds, expected = apart(plain_loop, paths["model"], encoder, paths["dataset"], concepts)
            baselines.append(seconds | {"in all": sum(seconds.values())})
            with production(encoders={"timed": str(encoder)}) as stack:
                for case, (options, files) in changes.items():
                    jobs[case].append(time_job(stack, OPTIONS | options, **paths | files))
                    if case == COLD:
                        shutil.rmtree(stack.folder / "data/files/cache")
                difference = max(difference, np.abs(_similarities(stack, paths) - expected).max())

    baseline, rows = medians(baselines), []
    for case, runs in jobs.items():
        took = float(np.median([job.seconds for job in runs]))
        profile = listing(medians([job.stages for job in runs]))
        rows.append([case, took, f"{baseline['in all'] / took:.1f}×", profile])
    return (
        f"{hardware(setup.runs)}Baseline A, in seconds: {listing(baseline)}.\n"
        f"The service's similarities differ from A's by {difference:.0e} at most.\n\n"
        + table(["Case", "Seconds", "Against A", "Seconds by stage"], rows, 1)
    )
