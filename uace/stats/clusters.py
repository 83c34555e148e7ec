"""Clusters: groups of images that are not independent, such as copies, video frames or images of one patient."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from uace.stats import columns
from uace.stats.columns import Flags, Indices


class Clusters:
    """The cluster of each of N images, out of G clusters. Images of different clusters are independent."""

    def __init__(self, keys: ArrayLike) -> None:
        """Take a key for each image, (N,). Images with the same key form a cluster."""
        _, numbers, sizes = np.unique(np.asarray(keys), return_inverse=True, return_counts=True)
        self.numbers: Indices = numbers
        """Each image's cluster, (N,), from 0 to G − 1."""
        self.sizes: Indices = sizes
        """How many images each cluster has, (G,)."""
        self.count = len(sizes)
        self.are_single = self.count == len(numbers)
        """Whether every image is a cluster of its own."""

    @classmethod
    def single(cls, images: int) -> "Clusters":
        return cls(np.arange(images))

    def __getitem__(self, rows: Indices | Flags | slice) -> "Clusters":
        """Return the clusters of some of the images."""
        return Clusters(self.numbers[rows])

    @cached_property
    def order(self) -> Indices:
        """The rows, sorted by cluster."""
        return np.argsort(self.numbers, kind="stable")

    @cached_property
    def starts(self) -> Indices:
        """Where each cluster starts in `order`, (G,)."""
        return np.cumsum(self.sizes) - self.sizes

    def sums(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Sum an array with a row for each image, (N, ...), into one with a row for each cluster, (G, ...)."""
        return rows[self.order] if self.are_single else np.add.reduceat(rows[self.order], self.starts)

    def totals(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Replace each image's row, (N, ...), by the sum over its cluster."""
        return rows if self.are_single else self.sums(rows)[self.numbers]

    def count_among(self, chosen: Flags) -> Any:
        """Count the clusters that have a chosen image. For (N, L) flags, count for each column."""
        return np.count_nonzero(self.sums(chosen), axis=0)

    def one_each(self, seed: int) -> Indices:
        """Return the row of one image of each cluster, chosen at random, in ascending order."""
        return np.sort(self.order[self.starts + np.random.default_rng(seed).integers(self.sizes)])

    def blocks(self) -> Iterator[Indices]:
        """Yield the rows of whole clusters, a few thousand at a time."""
        _, firsts = np.unique(self.starts // columns.ROWS_A_BLOCK, return_index=True)
        yield from np.split(self.order, self.starts[firsts[1:]])

    def joined(self, rows: Indices, other_rows: Indices) -> "Clusters":
        """Return new clusters, in which the clusters of `rows[i]` and `other_rows[i]` are merged for each i."""
        if not len(rows):
            return self
        from scipy.sparse import coo_array, csgraph  # Most jobs and requests need not pay for this import.

        links = coo_array((np.ones(len(rows)), (self.numbers[rows], self.numbers[other_rows])), (self.count,) * 2)
        return Clusters(csgraph.connected_components(links, directed=False)[1][self.numbers])

    def joined_with(self, other: "Clusters") -> "Clusters":
        """Return the clusters in which two images are together if either grouping of them says so."""
        first_rows = other.order[other.starts][other.numbers]
        rows = np.flatnonzero(first_rows != np.arange(len(first_rows)))
        return self.joined(rows, first_rows[rows])

    def beside(self, other: "Clusters", ours: Indices, theirs: Indices) -> tuple[Indices, Indices]:
        """Give two samples' clusters one numbering. `ours` and `theirs` are the shared images' rows in each.

        Returns each image's cluster in the first sample and in the second.
        """
        images = len(self.numbers)
        both = Clusters(np.concatenate([self.numbers, other.numbers + self.count])).joined(ours, theirs + images)
        return both.numbers[:images], both.numbers[images:]
