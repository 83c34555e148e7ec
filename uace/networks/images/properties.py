"""Low-level image properties that encoders miss, such as brightness: one number for each of `PROPERTIES`."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from uace.networks.images.image_pass import LoadedReader, Reader

# Raise it with any change to a measure.
VERSION = 7
_SIDE = 224
# In levels of 255. JPEG leaves this much ripple in a flat area.
_FLAT = 3
_STEP = 12
# In levels of 255. The smoothest parts of a clean photograph stay well under it.
_VISIBLE_NOISE = 4


def _has_strips(grey: NDArray[np.float32]) -> bool:
    """Return whether the top and the bottom each have a flat strip that ends in a straight edge."""

    def has_strip(rows: NDArray[np.float32]) -> bool:
        is_flat = np.abs(rows - np.median(rows[0])).mean(axis=1) < _FLAT
        width = int(is_flat.argmin())
        return 0 < width < _SIDE / 3 and bool(np.mean(np.abs(rows[width + 1] - rows[0]) > _STEP) > 0.5)

    return has_strip(grey) and has_strip(grey[::-1])


def _has_dark_corners(grey: NDArray[np.float32]) -> bool:
    """Return whether all four corners are under a third as bright as the middle, as with a lens's vignette."""
    tiles = grey.reshape(16, _SIDE // 16, 16, -1).mean(axis=(1, 3))
    return bool(tiles[::15, ::15].max() < tiles[4:12, 4:12].mean() / 3)


def _luma(picture: Image.Image, small: Image.Image) -> Image.Image:
    # Never upscale: the finest detail of an upscaled image is only rounding error.
    side = max(8, min(_SIDE, *picture.size) // 4 * 4)
    return (small if side == _SIDE else picture.resize((side, side), Image.Resampling.BILINEAR)).convert("L")


def _noise(luma: Image.Image) -> float:
    """Estimate the noise's standard deviation with Immerkær's filter, in the smoothest quarter of 6 × 6 tiles.

    In the other tiles, texture such as fur or foliage would be mistaken for noise.
    """
    rest = np.abs(np.diff(np.diff(np.asarray(luma, np.float32), 2, axis=0), 2, axis=1)) / 6
    size = len(rest) // 6
    tiles = rest[: 6 * size, : 6 * size].reshape(6, size, 6, size)
    return float(np.quantile(np.median(tiles, axis=(1, 3)), 0.25) / 0.6745)


def _sharpness(luma: Image.Image) -> float:
    """Return the log ratio of fine detail to coarse detail, which does not depend on contrast.

    The result is the median over 4 × 4 tiles, so that a sharp watermark does not affect it. Tiles of plain background
    are left out.
    """
    side = luma.width
    grey, near, far = (np.asarray(luma.filter(ImageFilter.GaussianBlur(radius)), np.float32) for radius in (0, 1, 4))
    fine, coarse = (part.reshape(4, side // 4, 4, -1).std(axis=(1, 3)) + 0.1 for part in (grey - near, near - far))
    return float(np.median(np.log(fine / coarse)[coarse >= coarse.max() / 10]))


def measure(picture: Image.Image) -> dict[str, float]:
    small = picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    grey = np.asarray(small.convert("L"), np.float32)
    colours = np.asarray(small, np.float32)
    red, green, blue = np.log(colours.mean(axis=(0, 1)) + 1)
    luma, strips = _luma(picture, small), (_has_strips(grey), _has_strips(grey.T))
    return {
        "brightness": float(grey.mean()),
        "contrast": float(grey.std()),
        "sharpness": _sharpness(luma),
        "saturation": float(np.ptp(colours, axis=2).mean()),
        "warmth": float(red - blue),
        "greenness": float(green - (red + blue) / 2),
        "image size": float(np.log(picture.width * picture.height)),
        "aspect ratio": float(np.log(picture.width / picture.height)),
        "plain margins": float(any(strips)),
        "plain frame": float(all(strips)),
        "dark corners": float(_has_dark_corners(grey)),
        "pixel noise": float(_noise(luma) > _VISIBLE_NOISE),
    }


def _load() -> LoadedReader:
    import torch

    def prepare(picture: Image.Image) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(value) for name, value in measure(picture).items()}

    return LoadedReader(prepare, lambda batch: batch, "cpu")


READER = Reader("image_properties", VERSION, _load)
