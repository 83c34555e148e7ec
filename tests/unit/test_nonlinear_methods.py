"""The nonlinear surrogates of concepts, against Shapley values from their definition."""

from dataclasses import replace
from itertools import combinations
from math import factorial

import numpy as np
import pandas
import pytest

from tests.support.gating import judged
from tests.support.samples import parts, refusal, run, work_of
from uace.contract.methods import MethodOptions
from uace.contract.report import Report
from uace.methods import mlp, nonlinear, shapnet, tree
from uace.methods.base import Probe
from uace.methods.leading import leading
from uace.methods.registry import run_method
from uace.report.image_concepts import Question, explain_image
from uace.report.report_page import render_report
from uace.report.reports import ReportReader, Selection, render_json
from uace.results.finished import JobInMemory
from uace.shapley.exact import exact, subsets
from uace.shapley.game import Game
from uace.stats.products import product_p_values

X = np.random.default_rng(0).normal(size=(150, 10)) @ (np.eye(10) + 0.1)
Y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) * (X[:, 3] > 0) + np.sin(X[:, 4:]).sum(axis=1)
NAMES = [f"c{at}" for at in range(30)]


def game_of(predict, row, background):
    def value(coalitions):
        mixed = np.where(coalitions[:, None], row, background)
        return predict(mixed.reshape(-1, len(row))).reshape(len(coalitions), -1).mean(axis=1, keepdims=True)

    return Game(len(row), value)


def test_treeshap_and_its_interactions_equal_the_definition_on_ten_concepts():
    model = tree.boosted(X, Y, np.random.default_rng(0))
    trees = tree.as_boxes(model, X[:40])
    np.testing.assert_allclose(trees.predict(X), model.predict(X), atol=1e-9)
    for row in X[[0, 99]]:
        game = game_of(model.predict, row, X[:40])
        np.testing.assert_allclose(trees.values(row[None])[0], exact(game).values[:, 0], atol=1e-9)
        assert trees.base_value == pytest.approx(game.base_value[0])
    worth, sizes, found = game(subsets(10))[:, 0], subsets(10).sum(axis=1), trees.interactions(row[None])[0]
    for one, other in combinations(range(10), 2):
        a, b = 1 << one, 1 << other
        terms = [
            (worth[s + a + b] - worth[s + a] - worth[s + b] + worth[s]) * factorial(sizes[s]) * factorial(8 - sizes[s])
            for s in range(1024)
            if not s & (a | b)
        ]
        assert found[one, other] == found[other, one] == pytest.approx(sum(terms) / factorial(9), abs=1e-9)


@pytest.mark.parametrize(("method", "most"), [(shapnet, 1e-9), (mlp, 0.1)])
def test_a_shapnets_values_are_exact_and_dasps_are_near(method, most):
    network = method.fit(X, Y, np.random.default_rng(0))
    truth = np.array([exact(game_of(network.predict, row, network.centre[None])).values[:, 0] for row in X[:10]])
    assert np.linalg.norm(network.values(X[:10]) - truth) < most * np.linalg.norm(truth)
    assert np.linalg.norm((X[:10] - network.centre) * network.direct - truth) > 0.3 * np.linalg.norm(truth)


def test_a_pair_is_chosen_though_neither_concept_correlates():
    values = np.random.default_rng(0).normal(size=(500, 600))
    assert set(leading(values, values[:, 7] * values[:, 555] - values[:, 3], 3)) == {3, 7, 555}


@pytest.mark.parametrize(("count", "wanted"), [(2, {0}), (4, {0, 1, 2}), (5, {0, 1, 2, 3, 4})])
def test_pairs_do_not_push_out_a_stronger_concept(count, wanted):
    x = np.random.default_rng(0).normal(size=(500, 30))
    assert wanted <= set(leading(x, 2 * x[:, 0] + 1.5 * x[:, 1] * x[:, 2] + x[:, 3] * x[:, 4], count))


@pytest.mark.parametrize("seed", range(3))
def test_concepts_with_no_trend_rank_first_and_not_last_by_chance(seed):
    marks = np.random.default_rng(seed).integers(2, size=(400, 6)).astype(float)
    logits = 4.0 * (marks[:, :1] != marks[:, 1:2]) + 0.3 * (marks[:, 2:3] - marks[:, 3:4])
    score = run_method("shapnet", Probe(marks, logits, marks, annotated=True), MethodOptions()).score[0]
    assert score[:4] == pytest.approx([1, 1, 0.15, -0.15], abs=0.2)
    assert np.sign(score[:4]).tolist() == [1, 1, 1, -1]


def test_trees_fit_an_annotation_that_four_images_have():
    marks = np.column_stack([np.arange(len(X)) < 4, X[:, :3] > 0]) * 1.0
    model = tree.boosted(marks, 10 * marks[:, 0] + X[:, 5], np.random.default_rng(0))
    assert model.predict(marks[:4]).mean() == pytest.approx(10, abs=2)


def test_a_sum_of_curves_has_no_pairs():
    y = X[:, :3].sum(axis=1) + np.abs(X[:, 3]) + np.random.default_rng(1).normal(0, 0.5, len(X))
    assert run_method("tree", Probe(X, y[:, None], X), MethodOptions()).interactions == {0: []}


@pytest.mark.parametrize("values", [X[:, :4], (X[:, :4] > 0.8) * 1.0], ids=["numbers", "marks"])
def test_the_test_of_a_product_keeps_its_level_under_unequal_noise(values):
    noise = np.random.default_rng(1).normal(size=(300, len(values))) * (1 + np.abs(values[:, 0]))
    found = [product_p_values(values, values.sum(axis=1) + row, [(0, 1), (2, 3)]) for row in noise]
    assert 0.01 < np.mean(np.less(found, 0.05)) < 0.07


def test_networks_warn_that_no_image_has_a_mean_annotation():
    marks = (X > 0) * 1.0
    images = [f"{at}.png" for at in range(len(X))]
    table = pandas.DataFrame(marks, images, NAMES[:10]).to_csv(index_label="image")
    given = parts(Probe(X, Y[:, None], X / 10), NAMES[:10], images=images) | {"annotations": table.encode()}
    for source, expected in (("annotations", True), ("clip", False)):
        warnings = run({"methods": ["mlp"], "concept_source": source}, **given).summary.warnings
        assert ("approximate_method" in [warning.code for warning in warnings]) == expected


def test_concepts_are_chosen_inside_the_folds():
    """Chosen on all of the images, ten of these would explain half of the noise."""
    rng = np.random.default_rng(0)
    values, noise = rng.normal(size=(80, 500)), rng.normal(size=(80, 1))
    found = run_method("mlp", Probe(values, noise, values), MethodOptions())
    assert (found.fidelity.r2[0] < 0, found.explained[0], found.mean.any()) == (True, False, False)


def test_too_many_classes_are_refused_before_any_is_fitted():
    probe = Probe(X, np.tile(Y[:, None], 101), X / 10)
    assert "at most 100 in `classes`" in refusal(work_of, {"methods": ["mlp"]}, **parts(probe, NAMES[:10])).detail
    assert np.flatnonzero(run_method("mlp", replace(probe, reported=[5]), MethodOptions()).explained).tolist() == [5]


def test_no_model_is_fitted_on_more_than_the_most_images(monkeypatch):
    monkeypatch.setattr(nonlinear, "MOST_IMAGES", 100)
    sizes = []
    nonlinear.estimate(Probe(X, X[:, :1], X), 2, lambda x, y, rng: sizes.append(len(x)) or mlp.fit(x, y, rng))
    assert sizes == [100] * 6


@pytest.fixture(scope="module")
def product():
    """`plane` is the product of c4 and c20, less c9 over two."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (300, 30))
    logits = np.column_stack([signs[:, 4] * signs[:, 20] - signs[:, 9] / 2, signs[:, :2]])
    probe = Probe(signs, logits + 0.1 * rng.normal(size=logits.shape), 0.2 + 0.05 * signs)
    options = {"methods": ["uace", "tree", "mlp", "shapnet"], "classes": ["plane"]}
    return JobInMemory("id", run(options, **parts(probe, NAMES)), None)


def test_tree_names_the_pair_that_uace_cannot_see(product):
    reader = ReportReader(product, Selection())
    methods = Report.model_validate_json("".join(render_json(reader, None))).methods
    assert methods["uace"].classes[0].r2 < 0.25
    for name in ("tree", "mlp", "shapnet"):
        (result,) = methods[name].classes
        weights = {entry.concept: entry.mean for entry in result.importances}
        assert (result.r2 > 0.9, methods[name].fidelity) == (True, None)
        assert [abs(weights["c4"]), abs(weights["c20"]), weights["c9"]] == pytest.approx([0.5, 0.5, -0.5], abs=0.15)
    (first,) = methods["tree"].classes[0].interactions
    assert (first.concepts, first.strength) == (("c4", "c20"), pytest.approx(1, abs=0.15))
    assert "<bdi>c4</bdi> × <bdi>c20</bdi>" in render_report(reader, 5)


def test_a_surrogate_of_some_classes_is_faithful_only_for_one_that_is_named(product):
    rule = {"expect": "faithful", "method": "tree", "min_r2": 0.8}
    whole = judged(product, rule)
    assert (whole.verdict, "name a `class`" in whole.reason) == ("inconclusive", True)
    assert judged(product, rule | {"class": "plane"}).verdict == "pass"


@pytest.mark.parametrize("surrogate", ["tree", "mlp", "shapnet"])
def test_an_images_values_average_to_the_classs_importance(product, surrogate):
    question = Question([], [], ["c20"], "marginal", None, False, [], surrogate)
    results = [explain_image(product, name, question).classes[0] for name in product.images]
    size = np.mean([abs(result.values[0].value) for result in results])
    assert size == pytest.approx(abs(product.classes(surrogate, [0])[0].mean[20]), rel=1e-4)
    assert np.std([result.unexplained for result in results]) < 0.25
    assert refusal(explain_image, product, "row 0", replace(question, game="conditional")).part == "game"
