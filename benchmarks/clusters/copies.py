"""How many copies the search for near-duplicates finds, and how many of a data set's own images it merges."""

import io
import time
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageOps

from benchmarks.shared import Setup, picture, table
from uace.networks.images.sketches import sketch
from uace.stats.clusters import Clusters
from uace.stats.near_duplicates import near_duplicates

# The thresholds were chosen on other data: COCO, STL-10, scenes, CIFAR-10, handwritten digits and the demo's shapes.
DATASETS = ("xrays", "leaves", "pets", "cub")
COPIES_OF_A_KIND = 50
Change = Callable[[Image.Image, np.random.Generator], Image.Image]


def saved(image: Image.Image, quality: int = 85) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return picture(file.getvalue())


def cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Cut up to a tenth off each side."""
    left, top, right, bottom = rng.uniform(0, 0.1, 4) * np.tile(image.size, 2)
    return ImageOps.crop(image, (round(left), round(top), round(right), round(bottom)))


CHANGES: dict[str, Change] = {
    "Saved again": lambda image, _: saved(image, 60),
    "Resized": lambda image, _: saved(ImageOps.scale(image, 2 / 3)),
    "Mirrored": lambda image, _: saved(ImageOps.mirror(image)),
    "Cropped": lambda image, rng: saved(cropped(image, rng)),
    "Turned by 90°": lambda image, _: saved(image.transpose(Image.Transpose.ROTATE_90)),
    "Tilted": lambda image, rng: saved(image.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)),
}


def clusters_of(images: Sequence[Image.Image]) -> Clusters:
    sketches = [sketch(image) for image in images]
    return near_duplicates(np.array([s["grey"] for s in sketches]), np.array([s["colours"] for s in sketches]))


def share_found(images: Sequence[Image.Image], copies: int = COPIES_OF_A_KIND) -> dict[str, float]:
    """Add so many copies of each kind to the images, and return the share that join their original's cluster."""
    rng = np.random.default_rng(1)
    originals = rng.permutation(len(images))[: copies * len(CHANGES)].reshape(len(CHANGES), -1)
    made = [change(images[row], rng) for change, rows in zip(CHANGES.values(), originals, strict=True) for row in rows]
    numbers = clusters_of([*images, *made]).numbers
    found = numbers[len(images) :].reshape(originals.shape) == numbers[originals]
    return dict(zip(CHANGES, found.mean(axis=1).tolist(), strict=True))


def run(setup: Setup) -> str:
    rows = []
    for name in DATASETS:
        images = list(setup.pictures(f"{name}/images.zip").values())
        started = time.process_time()
        clusters = clusters_of(images)
        seconds = time.process_time() - started
        found = (f"{share:.0%}" for share in share_found(images).values())
        rows.append([f"`{name}`", len(images), clusters.count, f"{seconds:.1f}", *found])
    return table(["Data set", "Images", "Independent", "CPU seconds", *CHANGES], rows)
