"""What the cache holds must be what the code would compute today."""

import numpy as np
from PIL import Image

from tests.support.samples import TINY_MODEL, encoded, run, zipped
from uace.networks import cache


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
    recorded = {
        5: [[-0.05035, -0.04523, -0.03907, -0.03315, -0.02683], [-0.42247, -0.36813, -0.25387, -0.20081, -0.18424]]
    }
    np.testing.assert_allclose(numbers, recorded[cache.VERSION], atol=1e-4)
