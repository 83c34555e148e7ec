"""Tiny copies of an image, for finding near-duplicates. They are made when the probe images are decoded."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.stats.near_duplicates import COLOUR_SIDE, SIDE


def sketch(picture: Image.Image) -> dict[str, NDArray[np.uint8]]:
    small = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    return {"grey": np.asarray(small.convert("L")), "colours": np.asarray(small.reduce(SIDE // COLOUR_SIDE))}
