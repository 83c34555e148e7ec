"""Drivers: the few concepts, or sets of near-synonyms, that a class depends on beyond the many small weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from uace.contract.report import Z95, Driver
from uace.methods.ridge import Ridge
from uace.methods.single_effects import Design, single_effects
from uace.stats.columns import Centred, Flags, Floats, Indices, blocks, root_mean_square

# The probability that a driver's set holds the true concept.
COVERAGE = 0.95
# A set counts only if its concepts are this few, and each pair correlates this much. Otherwise it names nothing.
MOST_MEMBERS = 10
LEAST_CORRELATION = 0.5
# A weight must be this many posterior standard deviations from zero, and explain 1% of the target's variance.
LEAST_SCORE = 3
LEAST_WEIGHT = 0.1
_NUMBERS_A_BLOCK = 100_000


@dataclass(frozen=True)
class CredibleSet:
    """A driver, with its concepts as positions in the list."""

    members: Indices
    """The likeliest first."""
    probabilities: Floats
    weight: float
    deviation: float

    def named(self, concepts: Sequence[str]) -> Driver:
        return Driver(
            concepts=[concepts[at] for at in self.members.tolist()],
            probabilities=self.probabilities.tolist(),
            weight=self.weight,
            weight_interval=(self.weight - Z95 * self.deviation, self.weight + Z95 * self.deviation),
        )


def find_drivers(values: Floats, targets: Floats, trust: Floats, allowed: Flags) -> list[list[CredibleSet]]:
    """Return the drivers of each of the (N, L) targets among the (N, K) concept values, the largest weight first.

    `trust`, (K,), is U-ACE's alignment over noise. It scales each standardised concept's prior in the dense term, and a
    concept with none is left out. The rest all take part in the fit, but a class's drivers come only from those that
    `allowed`, (L, K), marks.
    """
    positions = np.flatnonzero(trust)
    spread = root_mean_square(Centred(values))
    dense = Ridge(Centred(values, trust / np.where(trust > 0, spread, 1)))
    concepts = (np.sqrt(dense.d2) * dense.v[positions] / trust[positions, None]).T
    design = Design(concepts, dense.d2, len(values))
    found = []
    for some in blocks(targets.shape[1], max(1, _NUMBERS_A_BLOCK // len(positions))):
        effects = single_effects(design, dense.project(Centred.standard(targets[:, some])).T)
        for row, may_drive in enumerate(allowed[some]):
            each = zip(effects.probability[row], effects.mean[row], effects.variance[row], strict=True)
            sets = [one for effect in each for one in _credible_sets(design, positions, may_drive, *effect)]
            found.append(_without_overlaps(sets))
    return found


def _credible_sets(
    design: Design, positions: Indices, allowed: Flags, probability: Floats, mean: Floats, variance: Floats
) -> Iterator[CredibleSet]:
    """Yield an effect's credible set, if it is clear. Opposites, such as indoor and outdoor, give one for each sign."""
    if not probability.any():
        return
    likeliest = np.argsort(-probability, kind="stable")[:MOST_MEMBERS]
    is_enough = np.cumsum(probability[likeliest]) >= COVERAGE
    members = likeliest[: is_enough.argmax() + 1]
    if not (is_enough.any() and allowed[positions[members[0]]]):
        return
    columns = design.concepts[:, members]
    if np.abs(columns.T @ columns).min() < LEAST_CORRELATION * design.images:
        return
    members = members[allowed[positions[members]]]
    for side in (members[mean[members] > 0], members[mean[members] < 0]):
        if not side.size:
            continue
        weight = np.average(mean[side], weights=probability[side])
        deviation = np.sqrt(np.average(variance[side] + (mean[side] - weight) ** 2, weights=probability[side]))
        if abs(weight) >= max(LEAST_WEIGHT, LEAST_SCORE * deviation):
            yield CredibleSet(positions[side], probability[side], float(weight), float(deviation))


def _without_overlaps(sets: list[CredibleSet]) -> list[CredibleSet]:
    """Order the sets by the size of their weights, and drop any that shares a concept with an earlier one."""
    kept = list[CredibleSet]()
    for one in sorted(sets, key=lambda one: -abs(one.weight)):
        if not any(np.isin(one.members, other.members).any() for other in kept):
            kept.append(one)
    return kept
