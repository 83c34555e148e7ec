"""Near-duplicates among real images. Every group that is expected here was looked at, and is one photograph."""

import pytest

from benchmarks.clusters import copies
from benchmarks.shared import Setup
from tests.support.samples import shared


@pytest.mark.parametrize(("name", "real_copies"), [("xrays", 1), ("leaves", 0), ("pets", 8), ("cub", 1)])
def test_copies_are_found_and_distinct_images_stay_apart(name, real_copies):
    images = list(Setup(shared(""), "demo").pictures(f"{name}/images.zip").values())
    assert copies.clusters_of(images).count == len(images) - real_copies
    found = copies.share_found(images, 20)
    assert min(share for kind, share in found.items() if kind != "Tilted") >= 0.85
