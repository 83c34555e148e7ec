"""The time and the memory of `uace explain` as an audit, from the start of the command until it ends."""

import io
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.torch
import timm
import torch
from PIL import Image

from benchmarks.rig import apart, hardware, medians
from benchmarks.shared import Setup, picture, scratch, table, zipped

IMAGES = 200
_RESNET = "resnet18.a1_in1k"
_MODEL = {"architecture": f"timm:{_RESNET}", "preprocess": "architecture", "class_names": ["Abyssinian", "Bengal"]}


def _checkpoint(folder: Path, seed: int) -> Path:
    torch.manual_seed(seed)
    model = timm.create_model(_RESNET, pretrained=True, num_classes=2)
    safetensors.torch.save_file(model.state_dict(), path := folder / f"{seed}.safetensors")
    return path


def as_from_a_phone(path: Path, files: dict[str, bytes]) -> Path:
    """Enlarge each photograph to 12 megapixels, with grain that makes its file as large as a phone's."""
    grain = np.random.default_rng(0).integers(12, size=(3000, 4000, 1), dtype=np.uint8)
    enlarged = {}
    for name, file in files.items():
        pixels = np.asarray(
            picture(file).point(lambda level: min(level, 243)).resize((4000, 3000), Image.Resampling.BOX)
        )
        packed = io.BytesIO()
        Image.fromarray(pixels + grain).save(packed, "JPEG", quality=90)
        enlarged[name] = packed.getvalue()
    return zipped(path, enlarged)


def audit(model: Path, dataset: Path, cache: Path, **variables: str) -> dict[str, float]:
    """Run the command, and return its seconds and its peak memory in gigabytes."""
    command = [str(Path(sys.executable).with_name("uace")), "explain", "--model", str(model), "--dataset", str(dataset)]
    command += ["--options", json.dumps({"model": _MODEL})]
    started = time.perf_counter()
    process = os.posix_spawn(command[0], command, os.environ | {"UACE_CACHE_DIR": str(cache)} | variables)
    _, status, usage = os.wait4(process, 0)
    assert status == 0
    return {"seconds": time.perf_counter() - started, "gigabytes": usage.ru_maxrss / 1e6}


def run(setup: Setup) -> str:
    cats = dict(list(setup.files("pets/images.zip").items())[::2][:IMAGES])
    rounds = []
    with scratch() as name:
        folder = Path(name)
        small = zipped(folder / "small.zip", cats)
        large = apart(as_from_a_phone, folder / "large.zip", cats)  # A child's peak memory starts from its parent's.
        first, second = (_checkpoint(folder, seed) for seed in (1, 2))
        for at in range(setup.runs):
            caches = folder / str(at)
            rounds.append(
                {
                    "First audit": audit(first, small, caches / "small"),
                    "A new checkpoint": audit(second, small, caches / "small"),
                    "First audit, in float32": audit(first, small, caches / "full", UACE_ENCODER_PRECISION="float32"),
                    "First audit, at 12 megapixels": audit(first, large, caches / "large"),
                }
            )
    found = {case: medians([one[case] for one in rounds]) for case in rounds[0]}
    rows = [[case, round(took["seconds"]), took["gigabytes"]] for case, took in found.items()]
    return f"{hardware(setup.runs)}\n" + table(["Audit", "Seconds", "Peak GB"], rows, 1)
