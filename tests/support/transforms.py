"""Pictures on which ways to resize differ, and Albumentations' transforms as functions of a PIL image."""

import os

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Otherwise the import asks a server for the latest version.

import albumentations
import numpy as np
from PIL import Image

__all__ = ["albumentations", "blotches", "noise", "with_albumentations"]


def noise(size, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def blotches(size, seed):
    return noise((6, 6), seed).resize(size, Image.Resampling.NEAREST)


def with_albumentations(*steps):
    composed = albumentations.Compose([*steps, albumentations.ToTensorV2()])

    def transform(image):
        return composed(image=np.array(image))["image"]

    return transform
