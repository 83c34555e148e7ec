"""A job with five edits against its bare forward passes, and its memory as the probe set grows."""

import os
import time
from collections.abc import Callable
from itertools import islice, product
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw

from benchmarks.rig import apart, hardware, medians
from benchmarks.shared import Setup, scratch, table

RESNET = "resnet18.a1_in1k"
EDITS: list[dict[str, Any]] = [
    {"name": "stamp", "kind": "overlay", "file": "stamp.png"},
    {"name": "caption", "kind": "text", "text": "sample", "opacity": 0.5},
    {"name": "sea", "kind": "background", "folder": "sea", "against": "forest"},
    {"name": "cat", "kind": "erase"},
    {"name": "blur", "kind": "blur"},
]
# The unedited image, five edits, three controls and the second background.
PASSES = 10
TIMED_IMAGES = 128
SIZES = (100, 400, 1500)
_BATCH = 32


def _write_probe(setup: Setup, folder: Path, count: int) -> None:
    """Write cats and their masks. Mirrored and turned copies make up the number."""
    photographs, masks = setup.pictures("pets/images.zip"), setup.pictures("pets/masks.zip")
    mask_of = {Path(name).stem: mask.convert("L") for name, mask in masks.items()}
    for part in ("dataset", "masks"):
        (folder / part).mkdir(parents=True)
    for at, (turn, name) in enumerate(islice(product(Image.Transpose, photographs), count)):
        photographs[name].transpose(turn).save(folder / f"dataset/{at}.jpg", quality=90)
        mask_of[Path(name).stem].transpose(turn).save(folder / f"masks/{at}.png")


def _write_materials(setup: Setup, folder: Path) -> None:
    for name, content in setup.files("scenes/images.zip").items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    stamp = Image.new("RGBA", (224, 224))
    ImageDraw.Draw(stamp).ellipse((150, 150, 210, 210), outline="red", width=6)
    stamp.save(folder / "stamp.png")


def _timed(work: Callable[[], object]) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "threads": torch.get_num_threads()}


def _job(checkpoint: str, model: dict[str, Any], probe: Path, materials: Path) -> dict[str, float]:
    """Time all of `uace.explain`, from the files to the report, with an empty cache. Imports are not timed."""
    import uace.local

    def explain() -> None:
        parts: dict[str, Any] = {"dataset": probe / "dataset", "masks": probe / "masks", "materials": materials}
        result = uace.explain(model=checkpoint, edits=EDITS, options={"model": model}, progress=False, **parts)
        count = len(list(parts["dataset"].iterdir()))
        assert min(edit.images for edit in result.report.edits) >= 0.99 * count

    with scratch() as cache:
        os.environ["UACE_CACHE_DIR"] = cache
        seconds = _timed(explain)
    # The rusage of a spawned process starts from its parent's peak, and this does not.
    status = Path("/proc/self/status").read_text()
    return seconds | {"peak": int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6}


def _loop(channels_last: bool) -> dict[str, float]:
    """Time the forward passes alone: the model is loaded and the batch is made beforehand."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = timm.create_model(RESNET, pretrained=True).eval().to(memory_format=layout)
    batch = torch.randn(_BATCH, 3, 224, 224).contiguous(memory_format=layout)
    with torch.no_grad():
        return _timed(lambda: [model(batch) for _ in range(PASSES * TIMED_IMAGES // _BATCH)])


def _speed(setup: Setup, folder: Path) -> str:
    checkpoint, model = hf_hub_download(f"timm/{RESNET}", "model.safetensors"), {"architecture": f"timm:{RESNET}"}
    _write_probe(setup, folder / "timed", TIMED_IMAGES)
    rounds = [
        (
            apart(_job, checkpoint, model, folder / "timed", folder / "materials", tuned=True),
            apart(_loop, False, tuned=True),
            apart(_loop, True, tuned=True),
        )
        for _ in range(setup.runs)
    ]
    job, plain, channels_last = (medians(side) for side in zip(*rounds, strict=True))
    rows = [
        [name, f"{side['wall']:.1f}", f"{side['cpu']:.1f}", job["wall"] / side["wall"], job["cpu"] / side["cpu"]]
        for name, side in (("The job", job), ("A plain loop", plain), ("The loop, channels-last", channels_last))
    ]
    title = f"ResNet-18, {TIMED_IMAGES} images, {PASSES * TIMED_IMAGES:,} passes, {job['threads']:.0f} torch thread(s)"
    return table([title, "Seconds", "CPU seconds", "Job over it", "In CPU time"], rows)


def _memory(setup: Setup, folder: Path) -> str:
    """A tiny network hides no growth behind its own activations, and two classes tell pictures from logits."""
    checkpoint, rows = str(folder / "tiny.safetensors"), []
    model = {"architecture": "timm:test_resnet", "preprocess": {"size": 224, "crop_pct": 0.95}}
    for count in SIZES:
        _write_probe(setup, folder / str(count), count)
    for classes in (2, 1000):
        torch.manual_seed(0)
        network = timm.create_model("test_resnet", num_classes=classes, zero_init_last=False)
        safetensors.torch.save_file(network.state_dict(), checkpoint)
        jobs = [apart(_job, checkpoint, model, folder / str(size), folder / "materials", tuned=True) for size in SIZES]
        rows.append([f"{classes:,} classes", *(job["peak"] for job in jobs)])
    return table(["Peak MB, with a tiny network at 224 px, one run", *(f"{size:,} images" for size in SIZES)], rows, 0)


def run(setup: Setup) -> str:
    with scratch() as name:
        _write_materials(setup, Path(name, "materials"))
        return "\n".join([hardware(setup.runs), _speed(setup, Path(name)), _memory(setup, Path(name))])
