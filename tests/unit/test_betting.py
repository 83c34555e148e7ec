"""Tests by betting, SHAP-XRT's p-values, and one image's concept values."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.attributions import betting as study
from tests.support.samples import planted
from uace.report.image_concepts import conditional_values
from uace.shapley.exact import exact
from uace.shapley.game import Game
from uace.stats import betting


def test_wealth_is_fair_over_all_flips_of_the_evidence():
    evidence = np.random.default_rng(0).normal(1, 1, size=(10, 1, 3))
    signs = np.array(np.meshgrid(*[[1, -1]] * 10)).reshape(10, -1, 1)
    wealth = betting._bet(evidence * signs)
    assert wealth.e_value.mean() == pytest.approx(1)
    assert wealth.e_value.max() > 10


def test_c_skit_on_annotations_finds_the_cause_and_not_its_proxy():
    rng = np.random.default_rng(0)
    cause = rng.random(600) < 0.4
    marks = np.column_stack([cause, cause ^ (rng.random(600) < 0.2), rng.random(600) < 0.5]) * 1.0
    found = study._tested(marks, marks[:, :1] * 2 + rng.normal(size=(600, 20)), conditional=True, named=3)[2]
    assert found.mean(axis=0).tolist() == pytest.approx([1, 0, 0], abs=0.1)


def test_x_skit_matches_annotations_exactly():
    rng = np.random.default_rng(0)
    values, given = rng.normal(size=(2000, 1)), (np.arange(2000) < 200)[:, None] * 1.0
    values[[0, -1]] = 2
    output = values * (1 - given) + 0.1 * rng.normal(size=(2000, 1))
    assert betting.x_skit(output, values, given, rng).e_value < 20
    assert betting.x_skit(output[::-1], values[::-1], given[::-1], rng).e_value > 1e6


def test_discoveries_are_benjamini_hochbergs_on_the_reciprocals():
    for e_values in np.exp(np.random.default_rng(0).normal(3, 2, size=(50, 8))):
        expected = stats.false_discovery_control(np.minimum(1, 1 / e_values)) <= 0.05
        np.testing.assert_array_equal(betting.Wealth(np.log([np.ones(8), e_values])).discoveries(0.05), expected)


def test_the_conditional_game_is_a_regression_on_each_coalition():
    x = planted(k=12).similarities[:, [0, 1, 8, 9, 9]]
    surrogate = (x - x.mean(axis=0)) @ [5, 0, -2, 0, 0]

    def expected(coalition):
        design = np.column_stack([np.ones(len(x)), x[:, coalition]])
        return [design[7] @ np.linalg.lstsq(design, surrogate)[0]]

    slow = exact(Game(5, lambda coalitions: np.array([expected(z) for z in coalitions]))).values[:, 0]
    np.testing.assert_allclose(conditional_values(x, surrogate, 7), slow, atol=1e-9)
    assert abs(slow[3]) > 1e-4, "true to the data: a concept with no weight gets credit through its correlations"
