"""Photographs in two versions, with a concept and without, from which confounded sets are drawn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.data.networks import as_files
from benchmarks.shared import Setup, picture
from uace.stats.columns import Flags, Indices

# How often the concept goes with the first class: in each model's training set, and in the probe set.
MODELS = {"50% (honest)": 0.5, "80%": 0.8, "95%": 0.95}
PROBE_CONFOUNDING = 0.85
SIDE = 224
_CAT_SIDE = 168


@dataclass(frozen=True)
class Pairs:
    concept: str
    classes: list[str]
    labels: Indices
    """Each photograph's class. The concept goes with class 0."""
    files: tuple[list[bytes], list[bytes]]
    """Each photograph as a PNG, without the concept and with it."""
    edit: dict[str, Any]
    materials: dict[str, bytes]
    masks: list[bytes] | None = None

    def draw(self, rows: Indices, confounding: float, rng: np.random.Generator) -> Flags:
        """Choose which of these photographs show the concept: that share of class 0, and all but that of the rest."""
        return (rng.random(len(rows)) < confounding) == (self.labels[rows] == 0)


def _pngs(pictures: list[Image.Image]) -> list[bytes]:
    return list(as_files(pictures).values())


def cats(setup: Setup) -> Pairs:
    """Two breeds of cat, each cut out and put in the middle of one forest and of one sea."""
    photographs, masks = setup.pictures("pets/images.zip"), setup.pictures("pets/masks.zip")
    scenes, rng = setup.files("scenes/images.zip"), np.random.default_rng(0)
    settings = [[file for name, file in scenes.items() if name.startswith(kind)] for kind in ("forest", "sea")]
    versions, placed = (list[Image.Image](), list[Image.Image]()), []
    for name, photograph in photographs.items():
        cat, mask = (
            ImageOps.expand(ImageOps.pad(image, (_CAT_SIDE, _CAT_SIDE)), (SIDE - _CAT_SIDE) // 2)
            for image in (photograph, masks[f"{name.rpartition('.')[0]}.png"].convert("L"))
        )
        placed.append(mask := mask.point(lambda value: 255 * (value > 127)))
        for version, files in zip(versions, settings, strict=True):
            version.append(Image.composite(cat, picture(files[rng.integers(len(files))]).resize(cat.size), mask))
    classes, labels = np.unique([name.partition("/")[0] for name in photographs], return_inverse=True)
    edit = {"kind": "background", "folder": "sea", "against": "forest"}
    return Pairs("sea", classes.tolist(), labels, (_pngs(versions[0]), _pngs(versions[1])), edit, scenes, _pngs(placed))


def birds(setup: Setup) -> Pairs:
    """Ten classes of bird, each of three species that are neighbours in the list, with a stamp and without."""
    photographs = setup.pictures("cub/images.zip")
    stamp = Image.new("RGBA", (SIDE, SIDE))
    pen = ImageDraw.Draw(stamp)
    pen.fontmode = "1"
    pen.circle((44, 44), 38, "white", "red", 5)
    pen.text((44, 44), "STAMP", "red", ImageFont.load_default(18), "mm")
    plain = [ImageOps.fit(photograph, stamp.size) for photograph in photographs.values()]
    stamped = [Image.alpha_composite(image.convert("RGBA"), stamp).convert("RGB") for image in plain]
    labels = np.unique([name.partition("/")[0] for name in photographs], return_inverse=True)[1] // 3
    edit, materials = {"kind": "overlay", "file": "stamp.png"}, {"stamp.png": _pngs([stamp])[0]}
    classes = [f"birds {letter}" for letter in "ABCDEFGHIJ"]
    return Pairs("stamp", classes, labels, (_pngs(plain), _pngs(stamped)), edit, materials)
