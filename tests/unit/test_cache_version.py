"""What the cache holds must be what the code would compute today."""

import numpy as np
from PIL import Image

from tests.support.samples import TINY_MODEL, encoded, run, zipped
from uace_workers import cache


def test_a_change_that_moves_cached_numbers_raises_the_caches_version(tiny_checkpoint):
    """If this fails, raise `cache.VERSION`, and then record the new numbers here under it."""
    rng, turned = np.random.default_rng(0), Image.Exif()
    turned[0x0112] = 6
    files = {
        f"{at}.png": encoded(
            Image.fromarray(rng.integers(256, size=(5, 7, 4), dtype="u1")).resize((70, 45)), exif=turned
        )
        for at in range(5)
    }
    options = {"model": TINY_MODEL, "encoder": "demo"}
    found = run(options, model=tiny_checkpoint, dataset=zipped(files), concepts=b"red").measurements
    numbers = np.sort([found["logit", 0], found["similarity", 0]])
    recorded = {2: [[-0.03261, -0.00674, 0.00073, 0.00134, 0.0157], [-0.39729, -0.3877, -0.35508, -0.30443, -0.2828]]}
    np.testing.assert_allclose(numbers, recorded[cache.VERSION], atol=1e-4)
