"""Boosted trees from the leading concepts to the target, with exact TreeSHAP and the pairs that interact."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor

from uace.contract.methods import NonlinearOptions
from uace.contract.report import Interaction
from uace.methods import nonlinear
from uace.methods.base import Estimate, Probe
from uace.shapley.fitted import Fitted
from uace.shapley.trees import DEPTH, Trees
from uace.stats.columns import Floats
from uace.stats.products import product_p_values

STRONGEST_PAIRS = 5
_LEVEL = 0.05
_Box = dict[int, tuple[float, float]]


def boosted(x: Floats, y: Floats, rng: np.random.Generator) -> Any:
    # For 0/1 annotations, allow small leaves: a rare concept needs one, and a binary split cannot chase an outlier.
    fewest = 2 if np.isin(x, (0, 1)).all() else 5
    model = GradientBoostingRegressor(
        n_estimators=150, learning_rate=0.08, max_depth=DEPTH, min_samples_leaf=fewest, subsample=0.7
    )
    return model.set_params(random_state=rng.integers(2**31)).fit(x, y)


def _leaves(tree: Any, node: int, box: _Box) -> Iterator[tuple[_Box, float]]:
    if tree.children_left[node] < 0:
        yield box, tree.value[node].item()
        return
    player, cut = tree.feature[node], tree.threshold[node]
    low, high = box.get(player, (-np.inf, np.inf))
    yield from _leaves(tree, tree.children_left[node], box | {player: (low, min(high, cut))})
    yield from _leaves(tree, tree.children_right[node], box | {player: (max(low, cut), high)})


def as_boxes(model: Any, background: Floats) -> Trees:
    leaves: list[tuple[_Box, float]] = [({}, model.init_.constant_.item())]
    leaves += [
        (box, value * model.learning_rate) for (one,) in model.estimators_ for box, value in _leaves(one.tree_, 0, {})
    ]
    sides = np.tile([0, -np.inf, np.inf], (len(leaves), DEPTH, 1))
    for at, (box, _) in enumerate(leaves):
        for side, (player, bounds) in enumerate(box.items()):
            sides[at, side] = player, *bounds
    players, low, high = sides.transpose(2, 0, 1)
    return Trees.on(background, players.astype(np.intp), low, high, np.array([value for _, value in leaves]))


def _interactions(probe: Probe, index: int, fitted: Fitted) -> list[Interaction]:
    """Return the strongest interactions whose product term passes a test, Bonferroni-corrected over all pairs.

    The test is needed because boosted trees show interactions even when the target is additive.
    """
    assert isinstance(fitted.model, Trees)
    x, count = probe.similarities[:, fitted.concepts], probe.similarities.shape[1]
    strength = np.abs(fitted.model.interactions(x)).mean(axis=0)
    pairs = sorted(combinations(np.argsort(fitted.concepts).tolist(), 2), key=lambda pair: -strength[pair])
    if not (pairs := [pair for pair in pairs[:STRONGEST_PAIRS] if strength[pair]]):
        return []
    names = [probe.concepts[at] if probe.concepts else str(at) for at in fitted.concepts]
    return [
        Interaction(concepts=(names[one], names[other]), strength=strength[one, other])
        for (one, other), p_value in zip(pairs, product_p_values(x, probe.targets[:, index], pairs), strict=True)
        if p_value < _LEVEL / comb(count, 2)
    ]


def estimate(probe: Probe, options: NonlinearOptions) -> Estimate:
    found = nonlinear.estimate(probe, options.leading, lambda x, y, rng: as_boxes(boosted(x, y, rng), x))
    probe = nonlinear.sample(probe)
    pairs = {index: _interactions(probe, index, fitted) for index, fitted in found.surrogates.items()}
    return replace(found, interactions=pairs)
