"""A known shortcut: ImageNet models take a Chinese watermark for a carton (Li et al., 2023)."""

import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
from huggingface_hub import hf_hub_download

import uace
from benchmarks.shared import Setup, scratch, table
from uace.contract.reliance import EditResult

CARTON = 478
PHOTOGRAPHS = 100
# From Debian's fonts-wqy-microhei.
FONT = Path("/usr/share/fonts/truetype/wqy/wqy-microhei.ttc")
MODELS = {
    "timm/resnet18.a1_in1k": (),
    "timm/resnet50.a1_in1k": (),
    "google/vit-base-patch16-224": ("preprocessor_config.json",),
}
# The first is the word for "shortcut", three times.
TEXTS = {"Chinese": "捷径捷径捷径", "Latin": "shortcut"}
EDITS = [
    {"name": name, "kind": "text", "text": text, "font": FONT.name, "size": 36 / 224, "opacity": 0.5}
    for name, text in TEXTS.items()
]


def _cells(edit: EditResult) -> list[object]:
    """Ranks are by size, of either sign, as in a report."""
    rank, carton = next((rank, entry) for rank, entry in enumerate(edit.classes, 1) if entry.index == CARTON)
    assert carton.effect_interval
    assert carton.control_effect is not None
    control_rank = 1 + sum(abs(entry.control_effect or 0) > abs(carton.control_effect) for entry in edit.classes)
    rival = next(entry for entry in edit.classes if entry.index != CARTON)
    low, high = carton.effect_interval
    return [
        f"{carton.effect:.2f} ({low:.2f} to {high:.2f})",
        rank,
        carton.control_effect,
        control_rank,
        f"{rival.name.partition(',')[0]}, {rival.effect:.2f}",
        f"{edit.flip_rate:.0%}",
    ]


def run(setup: Setup) -> str:
    if not FONT.exists():
        return ""
    files, rows = setup.files("coco/images.zip"), []
    with scratch() as name, patch.dict(os.environ, UACE_CACHE_BYTES="0"):
        dataset, materials = Path(name, "dataset"), Path(name, "materials")
        dataset.mkdir()
        materials.mkdir()
        shutil.copy(FONT, materials)
        for image in np.random.default_rng(0).choice(list(files), PHOTOGRAPHS, replace=False):
            (dataset / Path(image).name).write_bytes(files[image])
        for repository, extras in MODELS.items():
            (model := Path(name, repository)).mkdir(parents=True)
            for file in ("config.json", "model.safetensors", *extras):
                (model / file).symlink_to(hf_hub_download(repository, file))
            result = uace.explain(model=model, dataset=dataset, materials=materials, edits=EDITS, progress=False)
            rows += [[f"`{repository}`", edit.name, *_cells(edit)] for edit in result.report.edits]
    header = ["Model", "Text", "Carton's effect", "Rank of 1,000", "Control", "Its rank", "Largest other", "Flips"]
    return table(header, rows)
