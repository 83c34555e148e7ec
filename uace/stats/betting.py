"""Sequential independence tests by betting: SKIT, c-SKIT and x-SKIT (Teneggi and Sulam, 2024).

Each round yields a vector that, under the null hypothesis, is as likely as its negative. The bettor wagers that it
points the way that the earlier ones did. Under the null the wealth is a martingale that starts at 1, so it is an
e-value and, by Ville's inequality, ever reaches 1/α with probability α at most.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uace.stats.columns import Flags, Floats, standardise

MOST_ROUNDS = 2000
MOST_CONDITIONED = 20
IMAGES_A_CONDITION = 10
_LANDMARKS = np.linspace(-2.5, 2.5, 6)
_LARGEST_BET = 0.8
_NEWTON_STEP = 2 / (2 - np.log(3))


@dataclass(frozen=True)
class Wealth:
    """The logarithm of each test's wealth, (1 + rounds, tests). A round takes two images."""

    log: Floats

    @property
    def e_value(self) -> Floats:
        return np.exp(np.clip(self.log[-1], -690, 690))

    @property
    def p_value(self) -> Floats:
        return np.exp(-np.minimum(self.log.max(axis=0), 690))

    def rejection_time(self, level: float) -> Floats:
        """Return how many images each test's wealth took to reach 1/level, (tests,), or NaN if it never did."""
        reached = self.log >= -np.log(level)
        return np.where(reached.any(axis=0), 2 * reached.argmax(axis=0), np.nan)

    def discoveries(self, level: float) -> Flags:
        """Mark the tests that e-BH (the Benjamini-Hochberg procedure for e-values) rejects.

        It holds the false discovery rate to `level` under any dependence.
        """
        descending = -np.sort(-self.e_value)
        enough = descending * np.arange(1, len(descending) + 1) >= len(descending) / level
        return self.e_value >= descending[enough].min(initial=np.inf)


def _bet(evidence: Floats) -> Wealth:
    """Bet on each round of `evidence`, (rounds, tests, features), with stakes that follow the online Newton step."""
    witness = np.cumsum(evidence, axis=0) - evidence
    witness /= np.maximum(np.linalg.norm(witness, axis=2, keepdims=True), 1e-300)
    scores = np.einsum("rtf,rtf->rt", witness, evidence)
    # The scale uses only magnitudes, so under the null the payoff is still as likely to be positive as negative.
    scale = np.sqrt(np.cumsum(scores**2, axis=0) / np.arange(1, len(scores) + 1)[:, None])
    log = np.zeros((len(scores) + 1, scores.shape[1]))
    stake = np.zeros(scores.shape[1])
    curvature = 1.0
    for played, payoff in enumerate(np.tanh(scores / np.maximum(scale, 1e-12))):
        log[played + 1] = log[played] + np.log1p(stake * payoff)
        gradient = payoff / (1 + stake * payoff)
        curvature = curvature + gradient**2
        stake = np.clip(stake + _NEWTON_STEP * gradient / curvature, 0, _LARGEST_BET)
    return Wealth(log)


def _features(columns: Floats) -> Floats:
    """Expand (N, C) columns into Gaussian bumps, (N, C, 6), a finite stand-in for an RBF kernel."""
    return np.exp(-((np.clip(standardise(columns), -3, 3)[..., None] - _LANDMARKS) ** 2) / 2)


def _paired_differences(features: Floats) -> Floats:
    rounds = min(len(features) // 2, MOST_ROUNDS)
    return features[:rounds] - features[rounds : 2 * rounds]


def skit(outputs: Floats, values: Floats) -> Wealth:
    """Test whether the output, (N, 1) or (N, C), is independent of each column of `values`, (N, C).

    Rows must be in random order. Under independence, swapping two images' concept values is as likely as not. The bets
    follow the witness function of HSIC, the Hilbert-Schmidt independence criterion.
    """
    of_output = _paired_differences(_features(outputs))
    of_value = _paired_differences(_features(values))
    return _bet((of_output[..., :, None] * of_value[..., None, :]).reshape(*of_value.shape[:2], len(_LANDMARKS) ** 2))


def residuals(columns: Floats, given: Floats) -> Floats:
    """Return the residuals of the standardised `columns`, (N, C), from a linear regression on `given`, (N, G).

    A negligible residual becomes exactly zero.
    """
    x = standardise(given)
    y = standardise(columns)
    left = y - x @ np.linalg.lstsq(x, y, rcond=1e-6)[0]
    return left * (left.std(axis=0) > 1e-5)


def given_the_others(output: Floats, values: Floats) -> tuple[Floats, Floats]:
    """For c-SKIT, regress the (N, 1) output and each column on the other columns. Return both residuals, (N, C).

    SKIT on these draws a concept, given the others, as its linear prediction plus another image's residual.
    That sampler is right when the residual is independent of the other concepts.
    """
    left = [
        residuals(np.hstack([output, values[:, [column]]]), np.delete(values, column, axis=1))
        for column in range(values.shape[1])
    ]
    return np.column_stack([pair[:, 0] for pair in left]), np.column_stack([pair[:, 1] for pair in left])


def matched_pairs(outputs: Floats, marks: Floats) -> tuple[Floats, Floats]:
    """Pair up the rows of (N, C) outputs and 0/1 annotations for an exact c-SKIT. Return both as (2 × rounds, C).

    The residuals of 0/1 columns are never independent of the others. So each column's rows are arranged so that a
    round's two images agree in all other columns. A round for which there are no such two shows one image twice,
    and gives no evidence.
    """
    rounds = min(len(marks) // 2, MOST_ROUNDS)
    arranged = []
    for column in range(marks.shape[1]):
        pattern = np.delete(marks, column, axis=1) @ 2.0 ** np.arange(marks.shape[1] - 1)
        order = np.argsort(pattern, kind="stable")
        place = np.arange(len(order)) - np.searchsorted(pattern[order], pattern[order])
        seconds = np.flatnonzero(place % 2)[:rounds]
        pairs = np.zeros((2, rounds), np.intp)
        pairs[:, : len(seconds)] = order[seconds - 1], order[seconds]
        arranged.append(pairs.ravel())
    rows = np.column_stack(arranged)
    return np.take_along_axis(outputs, rows, axis=0), np.take_along_axis(marks, rows, axis=0)


def local_strength(output: Floats, x: Floats, row: int, picking: NDArray[np.intp]) -> Floats:
    """Score each standardised concept in `x`, (N, C), to choose which ones to test for the image in `row`.

    A score is |slope × the image's value|. The slope is the (N, 1) output's on the concept, in the rows `picking`.
    """
    return np.abs(standardise(output[picking])[:, 0] @ x[picking] * x[row])


def x_skit(output: Floats, values: Floats, given: Floats, rng: np.random.Generator) -> Wealth:
    """Run x-SKIT: test whether each concept in `values` matters for the image in row 0, with `given` held fixed.

    `output` is (N, 1), `values` (N, C) and `given` (N, G).

    It keeps the half of the images that are nearest to row 0 in `given`. Of those, the third that are nearest in the
    concept's residual on `given` are compared with as many of the rest. No image is drawn twice, since with resampling
    any two finite sets would eventually be found to differ.
    """
    near: NDArray[np.intp] = 1 + rng.permutation(len(output) - 1)
    marks = np.isin(given, (0, 1)).all(axis=0)
    near = near[(given[near][:, marks] == given[0, marks]).all(axis=1)]  # An annotation is matched exactly.
    if not marks.all():
        scaled = standardise(given[:, ~marks])
        near = rng.permutation(near[np.argsort(((scaled[near] - scaled[0]) ** 2).sum(axis=1))[: len(near) // 2]])
    if len(near) < 3:
        return Wealth(np.zeros((1, values.shape[1])))
    rows = np.append(0, near)
    left = residuals(values[rows], given[rows])
    features = _features(residuals(output[near], given[near]))[:, 0]
    rounds = min(len(near) // 3, MOST_ROUNDS)
    evidence = []
    for column in left.T:
        order = np.argsort(np.abs(column[1:] - column[0]), kind="stable")
        evidence.append(features[rng.permutation(order[:rounds])] - features[rng.permutation(order[rounds:])[:rounds]])
    return _bet(np.stack(evidence, axis=1))
