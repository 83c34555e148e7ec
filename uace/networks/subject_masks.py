"""Finding the subject of each image from DINOv2's patch features, with no labels.

In each image, the patches that the class token attends to most are taken as subject, and those that it attends to least
as background. One ridge regression on the features of those patches, over many images, then scores every patch.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uace.stats.columns import Flags, Floats

_MOST_ATTENDED = 0.15
_LEAST_ATTENDED = 0.35
# The penalty, as a share of the features' mean sum of squares.
_PENALTY = 0.1
_SIDE = 64
# A piece is part of the subject if it is at least this share of the largest piece.
_LEAST_PIECE = 1 / 4
# Masks are trusted if on average this share of each is one piece. docs/evidence.md has the values of several data sets.
LEAST_IN_ONE_PIECE = 0.8


@dataclass(frozen=True)
class SubjectMask:
    name: str
    bits: bytes
    """A square of one bit a pixel, which is stretched over the whole upright image."""

    def picture(self, size: tuple[int, int]) -> Image.Image:
        square = Image.frombytes("1", (_SIDE, _SIDE), self.bits).convert("L")
        return square.resize(size, Image.Resampling.BILINEAR).point(lambda level: 255 * (level > 127))


class SubjectFinder:
    def __init__(self, patches: NDArray[Any], attention: NDArray[Any]) -> None:
        """Fit on some images' patch features, (N, P, D), and the class token's attention to them, (N, P)."""
        rank = attention.argsort(axis=1).argsort(axis=1) / attention.shape[1]
        is_subject = rank >= 1 - _MOST_ATTENDED
        is_labelled = is_subject | (rank < _LEAST_ATTENDED)
        x = patches[is_labelled].astype(np.float64)
        y = np.where(is_subject[is_labelled], 1.0, -1.0)
        centre = x.mean(axis=0)
        gram = (x - centre).T @ (x - centre)
        penalty = _PENALTY * gram.diagonal().mean() + 1e-9
        self._weight = np.linalg.solve(gram + penalty * np.eye(len(gram)), (x - centre).T @ y)
        self._bias = y.mean() - centre @ self._weight
        shares = [sizes.max() / sizes.sum() if len(sizes) else 0 for _, sizes in map(self._raw_pieces, patches)]
        self.in_one_piece = float(np.mean(shares))
        """The mean share of a mask that lies in its largest piece, before the masks are cleaned."""

    def _scores(self, patches: NDArray[Any]) -> Floats:
        side = math.isqrt(len(patches))
        return (patches.astype(np.float64) @ self._weight + self._bias).reshape(side, side)

    def _raw_pieces(self, patches: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        return _pieces(self._scores(patches) > 0)

    def mask(self, name: str, patches: NDArray[Any]) -> SubjectMask:
        """Return one image's mask, without specks and holes, given its patch features, (P, D)."""
        from scipy import ndimage

        coarse = self._scores(patches)
        scores = ndimage.zoom(coarse, _SIDE / len(coarse), order=1, mode="nearest", grid_mode=True)
        numbers, sizes = _pieces(scores > 0)
        kept = np.isin(numbers, 1 + np.flatnonzero(sizes >= _LEAST_PIECE * sizes.max(initial=0)))
        # Closing bridges the gaps in an outline, so that what they lead to counts as a hole.
        margin = _SIDE // 16
        closed = ndimage.binary_closing(np.pad(kept, margin), iterations=margin)[margin:-margin, margin:-margin]
        return SubjectMask(name, np.packbits(ndimage.binary_fill_holes(closed)).tobytes())


def _pieces(mask: Flags) -> tuple[NDArray[Any], NDArray[Any]]:
    """Number a mask's connected pieces from 1, and return those numbers and each piece's size."""
    from scipy import ndimage

    numbers, _ = ndimage.label(mask, np.ones((3, 3)))
    return numbers, np.bincount(numbers.ravel())[1:]
