"""The estimators, against the axioms, the definition and the shap package."""

from itertools import permutations

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from benchmarks.attributions.shapley import by_shap, network
from uace import AttributionOptions
from uace.shapley import registry
from uace.shapley.exact import exact
from uace.shapley.game import Game
from uace.shapley.hierarchical import hierarchical
from uace.shapley.kernel import kernel
from uace.shapley.local import local
from uace.shapley.permutation import permutation

SEEDS = st.integers(0, 10**6)


def table_game(players, seed):
    """Any game at all, with two outputs."""
    worth = np.random.default_rng(seed).normal(size=(1 << players, 2))
    return lambda coalitions: worth[coalitions @ (1 << np.arange(players))]


@hypothesis.given(st.integers(2, 7), SEEDS, SEEDS)
def test_exact_keeps_the_four_axioms(players, seed, other_seed):
    one, other, swap = table_game(players, seed), table_game(players, other_seed), [1, 0, *range(2, players)]
    game = Game(players, one)
    values = exact(game).values
    np.testing.assert_allclose(values.sum(axis=0), game.output - game.base_value, atol=1e-12)
    symmetric = exact(Game(players, lambda z: one(z) + one(z[:, swap]))).values
    np.testing.assert_allclose(symmetric[0], symmetric[1], atol=1e-12)
    with_null = exact(Game(players + 1, lambda z: one(z[:, 1:]))).values
    np.testing.assert_allclose(with_null, [[0, 0], *values], atol=1e-12)
    mixed = exact(Game(players, lambda z: 3 * one(z) - other(z))).values
    np.testing.assert_allclose(mixed, 3 * values - exact(Game(players, other)).values, atol=1e-12)


def test_exact_is_the_mean_over_all_orders_and_shaps_answer():
    value = table_game(5, 0)
    places = np.array(list(permutations(range(5))))
    slow = [(value(places <= places[:, [i]]) - value(places < places[:, [i]])).mean(axis=0) for i in range(5)]
    np.testing.assert_allclose(exact(Game(5, value)).values, slow)

    value, truth = network(10, 0, fan_in=6, gain=1)
    ours = exact(Game(10, value)).values[:, 0]
    np.testing.assert_allclose([by_shap(value, 10, 1024), truth], [ours, ours], atol=1e-9)


@pytest.mark.parametrize("estimator", [kernel, permutation])
@pytest.mark.parametrize(("players", "budget", "tolerance"), [(12, 400, 0), (25, 1000, 0), (25, 10**5, 0.04)])
def test_sampled_intervals_cover_as_they_claim(estimator, players, budget, tolerance):
    covered = []
    for seed in range(100):
        value, truth = network(players, seed, fan_in=6, gain=1)
        game = Game(players, value)
        found = estimator(game, budget=budget, tolerance=tolerance, rng=np.random.default_rng(seed))
        assert game.evaluations <= budget
        assert found.stopped == ("tolerance" if tolerance else "budget")
        assert found.values.sum() == pytest.approx(truth.sum())
        covered.append(np.abs(found.values[:, 0] - truth) <= 1.96 * found.standard_errors[:, 0] + 1e-12)
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("estimator", [kernel, permutation])
@pytest.mark.parametrize("players", [13, 14])
def test_sampled_values_converge(estimator, players):
    value, truth = network(players, 1, fan_in=8, gain=1)
    rng = np.random.default_rng(0)
    errors = [
        np.abs(estimator(Game(players, value), budget=budget, tolerance=0, rng=rng).values[:, 0] - truth).max()
        for budget in (500, 2**players - 2)
    ]
    assert errors[1] < min(errors[0] / 3, 0.04 * np.abs(truth).max())


def test_kernel_has_no_more_error_than_shaps():
    ours, theirs = [], []
    for seed in range(8):
        value, truth = network(49, seed, fan_in=8, gain=1.5)
        np.random.seed(seed)  # noqa: NPY002
        theirs.append(by_shap(value, 49, 2048) - truth)
        ours.append(
            kernel(Game(49, value), budget=2048, tolerance=0, rng=np.random.default_rng(seed)).values[:, 0] - truth
        )
    assert np.mean(np.square(ours)) <= np.mean(np.square(theirs))


@hypothesis.given(
    st.sampled_from([(2, 2), (3, 4), (1, 9), (2, 5)]), st.sets(st.integers(0, 11), max_size=5), st.booleans()
)
def test_hierarchical_is_exact_under_its_assumption(grid, cells, falls):
    players = grid[0] * grid[1]
    game = Game(players, lambda z: 1 + (-2 if falls else 3) * z[:, [c % players for c in cells]].any(1, keepdims=True))
    np.testing.assert_allclose(hierarchical(game, grid).values, exact(game).values, atol=1e-12)


def test_hierarchical_calls_grow_as_the_logarithm():
    calls = []
    for side in (4, 8, 16, 32):
        game = Game(side * side, lambda z: z[:, [0, -1]].any(1, keepdims=True) * 1.0)
        assert hierarchical(game, (side, side)).values[[0, -1], 0].tolist() == [0.5, 0.5]
        calls.append(game.evaluations)
    assert np.diff(calls).tolist() == [28, 28, 28]


@pytest.mark.parametrize("connected", [False, True])
def test_local_methods_are_exact_when_only_neighbours_interact(connected):
    rng, cells = np.random.default_rng(0), np.arange(12).reshape(3, 4)
    pairs = [
        *zip(cells[:, 1:].flat, cells[:, :-1].flat, strict=True),
        *zip(cells[1:].flat, cells[:-1].flat, strict=True),
    ]
    triples = [(0, 1, 2), (1, 5, 6), (3, 7, 11)]
    for radius, teams in ((1, pairs), (2, pairs + triples)):
        worth = rng.normal(size=(len(teams), 1))
        game = Game(12, lambda z, teams=teams, worth=worth: np.array([z[:, team].all(1) for team in teams]).T @ worth)
        np.testing.assert_allclose(
            local(game, (3, 4), radius=radius, connected=connected).values, exact(game).values, atol=1e-12
        )
    # Only L-Shapley's sets need not touch.
    apart = local(Game(12, lambda z: z[:, [0]] * z[:, [2]] * 1.0), (3, 4), radius=2, connected=connected).values
    assert (apart[0, 0] == pytest.approx(0.5)) != connected


@pytest.mark.parametrize("method", ["exact", "kernel", "permutation", "l_shapley", "c_shapley", "hierarchical"])
@pytest.mark.parametrize("grid", [(1, 2), (1, 3), (2, 3), (1, 7), (3, 4)])
def test_every_method_keeps_within_its_least_budget(method, grid):
    options, players = AttributionOptions(method=method, grid=grid, radius=2), grid[0] * grid[1]
    game, least = Game(players, table_game(players, 0)), registry.least_evaluations(options)
    assert np.isfinite(registry.estimate(game, options, least, np.random.default_rng(0)).values).all()
    assert game.evaluations <= least
