"""Converting between a network's input tensor and the view: the RGB image after resizing and cropping.

A preprocessing moves pixels, and then maps each pixel's colour c to A c + b. This module measures A and b by
preprocessing solid colours. So scaling, normalisation, BGR and greyscale need no special cases, and any library's or
user's preprocessing works.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.errors import UaceError

# What a network's `prepare` returns for one picture, as an array.
Input = NDArray[Any]
Prepare = Callable[[Image.Image], Input]
Size = tuple[int, int]
_Levels = NDArray[np.float32]

_PRIMARIES = ((255, 0, 0), (0, 255, 0), (0, 0, 255))
_OTHER_COLOURS = ((128, 128, 128), (30, 30, 30), (220, 90, 20), (40, 170, 230))
# A colour for detecting padding: no usual padding has this colour, or its grey level.
_UNLIKE_PADDING = (250, 160, 220)
# In pixel levels out of 255. It allows for the several steps at which a preprocessing rounds to integers.
_TOLERANCE = 2.5
_MOST_CHANNELS = 4
_SIZES_KEPT = 32
_PIXELS_A_VIEW_PIXEL = 2


class NotAffine(Exception):
    """The preprocessing is not a geometric transform plus an affine colour map. The message gives the evidence."""


class ViewConverter:
    """Converts one preprocessing's output to a view and back. `size` is an image size that `prepare` accepts."""

    def __init__(self, prepare: Prepare, size: Size) -> None:
        self._prepare = prepare
        self._padding = lru_cache(_SIZES_KEPT)(self._find_padding)
        self.smaller_size = lru_cache(_SIZES_KEPT)(self._find_smaller_size)
        try:
            self._calibrate(size)
            self._verify(size)
        except UaceError as error:
            raise NotAffine("it fails on a plain picture") from error

    def view(self, given: Input) -> Image.Image:
        """Convert a network input to an RGB image. For a greyscale model, the three channels are equal."""
        levels = self._planes(given) if self._is_identity else _to_uint8(self._levels(given))
        return Image.merge("RGB", [Image.fromarray(plane) for plane in np.broadcast_to(levels, (3, *levels.shape[1:]))])

    def with_view(self, original: Input, view: Image.Image, edited: Image.Image) -> Input:
        """Convert an edited view to a network input. Unedited pixels keep their exact values from `original`."""
        levels, result = self._levels_of(edited), original.copy()
        if self._is_identity:
            self._planes(result)[...] = levels
            return result
        values = _mixed(self._matrix, levels) + self._offset
        values = values if original.dtype.kind == "f" else np.rint(values)
        changed = (levels != self._levels_of(view)).any(axis=0)
        np.copyto(self._planes(result), values, casting="unsafe", where=changed)
        return result

    def coverage(self, mask: Image.Image) -> Image.Image:
        """Resize and crop a black and white mask in the same way as its image. Padding comes out black."""
        levels = self._levels_after_preprocessing(mask.convert("RGB"))[0]
        padding = self._padding(mask.size)
        return Image.fromarray(_to_uint8(levels if padding is None else levels - padding[0]))

    def unpadded(self, size: Size) -> Image.Image | None:
        """Return a mask of the view that is black on the padding, or None if images of this size are not padded."""
        padding = self._padding(size)
        return None if padding is None else Image.fromarray(_to_uint8(padding[1] - padding[0]))

    def _find_smaller_size(self, size: Size) -> Size:
        """Return a smaller size at which a picture gives the same view as at `size`, or else `size` itself."""
        factor = min(size) // (_PIXELS_A_VIEW_PIXEL * self._side)
        if factor < 2:
            return size
        smaller = (round(size[0] / factor), round(size[1] / factor))
        try:
            full, reduced = (self._levels_after_preprocessing(_test_pattern(one)) for one in (size, smaller))
        except UaceError:
            return size
        return smaller if full.shape == reduced.shape and np.abs(full - reduced).max() <= 2 * _TOLERANCE else size

    def _find_padding(self, size: Size) -> tuple[_Levels, _Levels] | None:
        """Return the first channel of the views of a black and of a white image, or None if there is no padding."""
        if np.ptp(self._levels_after_preprocessing(Image.new("RGB", size, _UNLIKE_PADDING)), axis=(1, 2)).max() < 0.5:
            return None
        black, white = (
            self._levels_after_preprocessing(Image.new("RGB", size, colour))[0] for colour in ("black", "white")
        )
        return black, white

    def _calibrate(self, size: Size) -> None:
        black = self._prepare(Image.new("RGB", size))
        self._channels_last = black.shape[0] > _MOST_CHANNELS
        if black.ndim != 3 or len(planes := self._planes(black)) > _MOST_CHANNELS or min(planes.shape[1:]) < 2:
            raise NotAffine(f"its result, of shape {black.shape}, is not a picture")
        self._side: int = max(planes.shape[1:])

        def centre(colour: tuple[int, int, int]) -> NDArray[np.float64]:
            planes = self._planes(self._prepare(Image.new("RGB", size, colour)))
            return planes[:, planes.shape[1] // 2, planes.shape[2] // 2].astype(np.float64)

        offset = centre((0, 0, 0))
        matrix = np.stack([centre(colour) - offset for colour in _PRIMARIES], axis=1) / 255
        rank = np.linalg.matrix_rank(matrix, rtol=1e-3) if np.isfinite(matrix).all() else 0
        self.is_grey = bool(rank == 1)
        if self.is_grey:
            brightest = (centre((255, 255, 255)) - offset)[:, None] / 255
            weights = np.linalg.pinv(brightest) @ matrix
            self._to_grey, matrix = weights / weights.sum(), brightest
        elif rank != 3:
            raise NotAffine("it gives different colours the same value")
        self._matrix = matrix.astype(np.float32)
        self._inverse = np.linalg.pinv(matrix).astype(np.float32)
        self._offset = offset.astype(np.float32)[:, None, None]
        self._is_identity = black.dtype == np.uint8 and np.array_equal(matrix, np.eye(rank)) and not offset.any()

    def _verify(self, size: Size) -> None:
        black, white = (
            self._levels_after_preprocessing(Image.new("RGB", size, colour)) for colour in ("black", "white")
        )
        inside = (np.abs(white - black - 255) < 0.5).all(axis=0)
        for colour in _OTHER_COLOURS:
            given = self._prepare(Image.new("RGB", size, colour))
            expected = self._levels_of(Image.new("RGB", (1, 1), colour))
            # `unseen` catches errors that the pseudo-inverse discards, as in a greyscale model's second channel.
            rebuilt = _mixed(self._matrix, self._levels(given)) + self._offset
            unseen = np.abs(rebuilt - self._planes(given)).max(axis=0) / np.abs(self._matrix).max()
            errors = np.abs(self._levels(given) - expected).max(axis=0) + unseen
            if not inside.any() or not (errors[inside] <= _TOLERANCE).all():
                raise NotAffine("it does not map colours linearly, or not in the same way at every pixel")

        # A low-contrast copy of an image must give a low-contrast copy of its view. Auto-contrast would not.
        vivid = _test_pattern(size)
        pale = vivid.point(lambda level: 96 + level // 4)
        ground = Image.new("RGB", size, (96, 96, 96))
        errors = (
            self._levels_after_preprocessing(pale)
            - self._levels_after_preprocessing(ground)
            - (self._levels_after_preprocessing(vivid) - black) / 4
        )
        if not (np.abs(errors) <= 2 * _TOLERANCE).all():
            raise NotAffine("what it does depends on the picture's content")

    def _planes(self, given: Input) -> Input:
        """Return the input as (C, H, W), sharing its memory."""
        return given.transpose(2, 0, 1) if self._channels_last else given

    def _levels(self, given: Input) -> _Levels:
        """Undo the normalisation, to give levels from 0 to 255: (3, H, W), or (1, H, W) for a greyscale model."""
        planes = self._planes(given).astype(np.float32)
        return planes if self._is_identity else _mixed(self._inverse, planes - self._offset)

    def _levels_after_preprocessing(self, picture: Image.Image) -> _Levels:
        return self._levels(self._prepare(picture))

    def _levels_of(self, view: Image.Image) -> NDArray[np.uint8]:
        planes = np.stack([np.asarray(plane) for plane in view.split()])
        return _to_uint8(_mixed(self._to_grey, planes)) if self.is_grey else planes


def _mixed(matrix: NDArray[Any], planes: NDArray[Any]) -> _Levels:
    """Multiply each pixel by the matrix. Unlike `@`, `einsum` starts no threads that would compete with the network."""
    return np.einsum("ij,jhw->ihw", matrix.astype(np.float32), planes.astype(np.float32, copy=False))


def _to_uint8(levels: _Levels) -> NDArray[np.uint8]:
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def _test_pattern(size: Size) -> Image.Image:
    """Return a smooth, off-centre spot of colour on black. Auto-contrast or border trimming would change it."""
    down, across = np.mgrid[0:1:64j, 0:1:64j]
    spot = np.cos(np.pi / 2 * np.minimum(np.hypot(down - 0.45, across - 0.55) / 0.4, 1)) ** 2
    planes = 255 * spot[..., None] * np.stack([np.ones_like(down), across, down], axis=2)
    return Image.fromarray(planes.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
