"""Centring and scaling the columns of an array, whole or a block of rows at a time."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
ROWS_A_BLOCK = 2048


def blocks(count: int, step: int | None = None) -> Iterator[slice]:
    step = step or ROWS_A_BLOCK
    return (slice(start, start + step) for start in range(0, count, step))


def varies(columns: Floats) -> NDArray[np.bool_]:
    """Mark the columns of an (N, K) array that change by more than a few float32 roundings."""
    high = columns.max(axis=0)
    low = columns.min(axis=0)
    return high - low > 1e-6 * np.maximum(np.abs(high), np.abs(low))


class Centred:
    """A view of (columns − mean) × scale, computed for the rows that are asked for, so that no (N, K) copy is held.

    A constant column is exactly zero, not rounding noise.
    """

    def __init__(self, columns: Floats, scale: Floats | float = 1) -> None:
        self._columns = columns
        self._mean = columns.mean(axis=0)
        self.shape = columns.shape
        self.live = varies(columns)
        """Which columns are not constant, (K,)."""
        self._scale = self.live * scale

    @classmethod
    def standard(cls, columns: Floats) -> Self:
        """Return the (N, K) columns centred and scaled to a variance of 1."""
        centred = cls(columns)
        centred._scale = centred.live / np.where(centred.live, root_mean_square(centred), 1)
        return centred

    def __len__(self) -> int:
        return len(self._columns)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Floats:
        return self.applied_to(self._columns[rows])

    def applied_to(self, rows: Floats) -> Floats:
        """Centre and scale any (M, K) rows as these columns are."""
        block: Floats = rows - self._mean
        block *= self._scale
        return block


Matrix = Floats | Centred


def centre(columns: Floats) -> Floats:
    """Return the (N, K) columns less their means. A constant column becomes exactly zero."""
    return Centred(columns)[:]


def standardise(columns: Floats) -> Floats:
    """Return the (N, K) columns with mean 0 and variance 1. A constant column becomes exactly zero."""
    return Centred.standard(columns)[:]


def root_mean_square(matrix: Matrix) -> Floats:
    """Return the root mean square, (K,), of each column of an (N, K) matrix."""
    pieces = (matrix[rows] for rows in blocks(len(matrix)))
    return np.sqrt(sum(np.einsum("ij,ij->j", block, block) for block in pieces) / len(matrix))


def gram(left: Matrix, right: Matrix | None = None) -> Floats:
    """Return leftᵀ right, (P, Q), of (N, P) and (N, Q) matrices. Without `right`, return leftᵀ left."""
    total = np.zeros((left.shape[1], (left if right is None else right).shape[1]))
    for rows in blocks(len(left)):
        block = left[rows]
        total += block.T @ (block if right is None else right[rows])
    return total
