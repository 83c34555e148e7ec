"""Variances from each image's influence on an estimate. Influences are summed within a cluster, and then squared."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from uace.stats.clusters import Clusters
from uace.stats.columns import Floats, Indices, blocks

_NUMBERS_A_BLOCK = 1_000_000


@dataclass(frozen=True)
class Term:
    """One part of the influence of image i on the estimate (l, k): coefficient[l, k] × target[i, l] × concept[i, k].

    An axis of length 1 stands for all L targets, or all K concepts.
    """

    coefficient: Floats | float
    target: Floats
    concept: Floats


@dataclass(frozen=True)
class Influence:
    """How much each of N images moves each of (L, K) estimates. It is kept as terms, since N × L × K is too large."""

    terms: list[Term]
    clusters: Clusters

    @classmethod
    def of_one_column(cls, influence: Floats, clusters: Clusters) -> "Influence":
        """Build an `Influence` from each image's influence, (N, L), on estimates of shape (L, 1)."""
        return cls([Term(1.0, target=influence, concept=np.ones((len(influence), 1)))], clusters)

    def variance(self) -> Floats:
        """Return each estimate's cluster-robust variance, (L, K)."""
        return _covariance(self, self.clusters.numbers, self, self.clusters.numbers)

    def variance_of_difference(self, other: "Influence", ours: Indices, theirs: Indices) -> Floats:
        """Return the variance of these estimates minus another sample's. `ours` and `theirs` are the shared rows."""
        one, two = self.clusters.beside(other.clusters, ours, theirs)
        own = _covariance(self, one, self, one) + _covariance(other, two, other, two)
        return own - 2 * _covariance(self, one, other, two)

    @property
    def shape(self) -> tuple[int, int]:
        return max(term.target.shape[1] for term in self.terms), max(term.concept.shape[1] for term in self.terms)

    def of_clusters(self, rows: Indices) -> Floats:
        """Return the influence, (G, L, K), of G clusters of equal size, given their rows, (G, size)."""
        total = np.zeros((len(rows), *self.shape))
        for term in self.terms:
            total += term.coefficient * (term.target[rows].mT @ term.concept[rows])
        return total


def _covariance(one: Influence, numbers: Indices, other: Influence, other_numbers: Indices) -> Floats:
    """Sum the products of two samples' influences over the clusters that both have."""
    total = np.zeros(one.shape)
    for ours, theirs in _rows_by_size(numbers, other_numbers):
        if ours.shape[1] == theirs.shape[1] == 1:
            total += _covariance_of_single_images(one, ours[:, 0], other, theirs[:, 0])
            continue
        for some in blocks(len(ours), max(1, _NUMBERS_A_BLOCK // max(1, total.size))):
            first = one.of_clusters(ours[some])
            second = first if other is one else other.of_clusters(theirs[some])
            total += np.einsum("glk,glk->lk", first, second)
    return total


def _covariance_of_single_images(one: Influence, ours: Indices, other: Influence, theirs: Indices) -> Floats:
    """Compute `_covariance` for clusters of one image, as a matrix product for each pair of terms, which is quicker."""
    firsts = [Term(term.coefficient, term.target[ours], term.concept[ours]) for term in one.terms]
    seconds = firsts
    if other is not one:
        seconds = [Term(term.coefficient, term.target[theirs], term.concept[theirs]) for term in other.terms]
    total = np.zeros(one.shape)
    for (at, first), (other_at, second) in product(enumerate(firsts), enumerate(seconds)):
        if other is one and other_at < at:
            continue  # The same product with the terms swapped counts twice.
        summed = (first.target * second.target).T @ (first.concept * second.concept)
        times = 2 if other is one and other_at > at else 1
        total += times * first.coefficient * second.coefficient * summed
    return total


def _rows_by_size(numbers: Indices, other_numbers: Indices) -> Iterator[tuple[Indices, Indices]]:
    """Yield shared clusters' rows in each of two samples, (G, size), batched by the clusters' sizes in the two."""
    count = max(numbers.max(), other_numbers.max()) + 1
    sizes = np.bincount(numbers, minlength=count)
    other_sizes = np.bincount(other_numbers, minlength=count)
    order = np.argsort(numbers, kind="stable")
    other_order = np.argsort(other_numbers, kind="stable")
    starts = np.cumsum(sizes) - sizes
    other_starts = np.cumsum(other_sizes) - other_sizes
    kinds = np.where((sizes > 0) & (other_sizes > 0), sizes * (other_sizes.max() + 1) + other_sizes, 0)
    for kind in np.unique(kinds[kinds > 0]):
        chosen = np.flatnonzero(kinds == kind)
        ours = starts[chosen, None] + np.arange(sizes[chosen[0]])
        theirs = other_starts[chosen, None] + np.arange(other_sizes[chosen[0]])
        yield order[ours], other_order[theirs]
