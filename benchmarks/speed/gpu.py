"""The image pass on a GPU against a DataLoader loop, and a job's numbers against the CPU's. It needs no network."""

import json
import statistics
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import safetensors.torch
import timm
import torch
from joblib import cpu_count

from benchmarks.rig import apart
from benchmarks.shared import Setup, scratch, table
from benchmarks.speed.baselines import loader_loop
from uace.contract.options import Options
from uace.contract.parts import Part
from uace.pipelines.caller import Caller
from uace.pipelines.explanation import pipeline
from uace.results.records import Results
from uace.running.work import Work
from uace.stats.agreement import top_overlap
from uace.stats.columns import Floats
from uace.storage.blobs import identify
from uace_service.settings import ServiceSettings

OPTIONS = {"model": {"architecture": "timm:resnet18.a1_in1k"}, "encoder": "timed"}
MANY = 10_000
# SigLIP's image tower is a ViT-B/16.
ENCODERS = {"ViT-B/32": "ViT-B-32-quickgelu", "ViT-B/16": "ViT-B-16"}
PRECISIONS = ("float32", "float16")
Paths = dict[Part, Path]


def photographs(setup: Setup, folder: Path, count: int) -> Path:
    """COCO's photographs, each further round cropped by a pixel so that none is a duplicate."""
    pictures = list(setup.pictures("coco/images.zip").values())
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        for at in range(count):
            picture = pictures[at % len(pictures)]
            with archive.open(f"{at:05}.jpg", "w") as member:
                picture.crop((at // len(pictures), 0, *picture.size)).save(member, "JPEG", quality=90)
    return folder / "images.zip"


def random_encoder(folder: Path, architecture: str = "ViT-B-32-quickgelu") -> Path:
    """By default, ViT-B/32 as OpenAI's is built. Its speed does not depend on its weights."""
    torch.manual_seed(0)
    config = open_clip.get_model_config(architecture)
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return folder


def _explain(paths: Paths, encoder: Path, options: dict[str, Any], **settings: Any) -> Results:
    """With an empty cache."""
    with scratch() as folder, ExitStack() as stack:
        files: dict[Part, Any] = {part: stack.enter_context(path.open("rb")) for part, path in paths.items()}
        inputs = {part: identify(file)[0] for part, file in files.items()}
        chosen = ServiceSettings(data_dir=folder, encoders={"timed": str(encoder)}, **settings)
        parsed = Options.parse(OPTIONS | {"concept_source": "clip"} | options)
        return pipeline.run(files, Work("local", inputs, parsed, chosen), Caller())


def _our_rates(paths: Paths, encoders: dict[str, Path], runs: int) -> dict[tuple[str, str], tuple[float, float]]:
    """Images a second in the `images` stage, and the most gigabytes held on the card."""
    found, quick = {}, {"classes": [0], "methods": ["bayes"]}
    for name, encoder in encoders.items():
        for precision in PRECISIONS:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
            jobs = [_explain(paths, encoder, quick, device="cuda", encoder_precision=precision) for _ in range(runs)]
            rates = [MANY / job.summary.provenance.seconds["images"] for job in jobs]
            found[name, precision] = statistics.median(rates), torch.cuda.max_memory_reserved() / 1e9
            print(f"uace, {name}, {precision}: {np.round(rates)}", flush=True)
    return found


def _plain_rates(paths: Paths, encoders: dict[str, Path], runs: int) -> dict[tuple[str, str], float]:
    found = {}
    for name, encoder in encoders.items():
        for precision in PRECISIONS:
            rates = loader_loop(paths["model"], encoder, paths["dataset"], runs, half=precision == "float16")
            found[name, precision] = statistics.median(rates)
            print(f"The loop, {name}, {precision}: {np.round(rates)}", flush=True)
    return found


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


def _against_cpu(paths: Paths, encoder: Path) -> list[list[str]]:
    reference = _explain(paths, encoder, {}, device="cpu")
    jobs = {name: _explain(paths, encoder, {}, device="cuda", encoder_precision=name) for name in PRECISIONS}
    return [[f"`{name}`", *_differences(job, reference)] for name, job in jobs.items()]


def run(setup: Setup) -> str:
    if not torch.cuda.is_available():
        return ""
    with scratch() as name:
        folder, coco = Path(name), setup.data / "coco"
        encoders = {label: random_encoder(folder / built, built) for label, built in ENCODERS.items()}
        safetensors.torch.save_file(timm.create_model("resnet18", zero_init_last=False).state_dict(), folder / "model")
        paths: Paths = {"model": folder / "model", "dataset": coco / "images.zip", "concepts": coco / "concepts.txt"}
        large: Paths = paths | {"dataset": photographs(setup, folder, MANY)}
        ours = apart(_our_rates, large, encoders, setup.runs, tuned=True)
        plain = apart(_plain_rates, large, encoders, setup.runs)
        differences = _against_cpu(paths, encoders["ViT-B/32"])
    speeds = [
        [case[0], f"`{case[1]}`", f"{plain[case]:,.0f}", f"{rate:,.0f}", f"{rate / plain[case]:.2f}×", gigabytes]
        for case, (rate, gigabytes) in ours.items()
    ]
    return (
        f"Medians of {setup.runs} runs on one {torch.cuda.get_device_name()} and {cpu_count()} cores, with torch "
        f"{torch.__version__}.\n\n"
        + table(["Encoder", "Precision", "The loop, images a second", "uace", "Ratio", "GPU memory, GB"], speeds, 1)
        + "\n"
        + table(
            ["Against the CPU", "Logits", "Similarities", "Effects", "Top ten shared", "`significant` flags changed"],
            differences,
        )
    )
