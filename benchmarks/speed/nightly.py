"""A first explanation and the jobs after it, through a service, against a plain loop over the same networks."""

from pathlib import Path
from typing import Any

import safetensors.torch
from huggingface_hub import hf_hub_download

from benchmarks.rig import Timed, apart, hardware, medians, production, time_job
from benchmarks.shared import Setup, scratch, table, zipped
from benchmarks.speed.baselines import plain_loop

OPTIONS = {"model": {"architecture": "timm:resnet18.a1_in1k"}}
IMAGES = 192
CONCEPTS = 100


def resnet() -> Path:
    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def _round(setup: Setup, folder: Path) -> dict[str, dict[str, float]]:
    concepts = (setup.data / "cifar10-clip/concepts.txt").read_text().splitlines()
    for at in (0, 1):
        (folder / f"{at}.txt").write_text("\n".join(concepts[at::2][:CONCEPTS]))
    dataset = zipped(folder / "probe.zip", dict(list(setup.files("coco/images.zip").items())[:IMAGES]))
    first: dict[str, Any] = {"model": resnet(), "dataset": dataset, "concepts": folder / "0.txt"}
    weights = safetensors.torch.load_file(resnet())
    safetensors.torch.save_file(weights | {"fc.weight": weights["fc.weight"] * 1.01}, folder / "next.safetensors")

    loop = apart(plain_loop, resnet(), dataset, concepts[::2][:CONCEPTS])
    jobs: dict[str, Timed] = {}
    with production(encoder_precision="float32", shard_seconds=0) as stack:
        jobs["First job, in float32"] = time_job(stack, OPTIONS, **first)
    with production(shard_seconds=0) as stack:
        jobs["First job"] = time_job(stack, OPTIONS, **first)
        jobs["A new checkpoint"] = time_job(stack, OPTIONS, **first | {"model": folder / "next.safetensors"})
        jobs["New concepts"] = time_job(stack, OPTIONS, **first | {"concepts": folder / "1.txt"})
        jobs["The same files with other options"] = time_job(stack, OPTIONS | {"target": "centred_logit"}, **first)
    timed = {case: {"all": job.seconds, "images": job.stages["images"]} for case, job in jobs.items()}
    return {"A plain loop": {"all": sum(loop.values()), "images": loop["images"]}} | timed


def run(setup: Setup) -> str:
    with scratch() as folder:
        rounds = [_round(setup, Path(folder)) for _ in range(setup.runs)]
    rows = [[case, *medians([one[case] for one in rounds]).values()] for case in rounds[0]]
    return f"{hardware(setup.runs)}\n" + table(["Job", "Seconds", "Of which the pass over the images"], rows, 1)
