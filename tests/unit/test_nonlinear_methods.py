"""The nonlinear surrogates of concepts, against Shapley values from their definition."""

from dataclasses import replace
from itertools import combinations
from math import factorial

import numpy as np
import pytest

from tests.support.samples import parts, refusal, run
from uace.contract.methods import MethodOptions
from uace.contract.report import Report
from uace.methods import mlp, shapnet, tree
from uace.methods.base import Probe
from uace.methods.leading import leading
from uace.methods.registry import run_method
from uace.shapley.exact import exact, subsets
from uace.shapley.game import Game
from uace_service.finished import JobInMemory
from uace_service.image_concepts import Question, explain_image
from uace_service.web.report_page import render_report
from uace_service.web.reports import ReportReader, Selection, render_json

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


def test_concepts_are_chosen_inside_the_folds():
    """Chosen on all of the images, ten of these would explain half of the noise."""
    rng = np.random.default_rng(0)
    values, noise = rng.normal(size=(80, 500)), rng.normal(size=(80, 1))
    found = run_method("mlp", Probe(values, noise, values), MethodOptions())
    assert (found.fidelity.r2[0] < 0, found.explained[0], found.mean.any()) == (True, False, False)


def test_too_many_classes_are_refused_before_any_is_fitted():
    probe = Probe(X, np.tile(Y[:, None], 101), X / 10)
    assert "100 at most in `options.classes`" in refusal(run, {"methods": ["mlp"]}, **parts(probe, NAMES[:10])).detail
    assert np.flatnonzero(run_method("mlp", replace(probe, reported=[5]), MethodOptions()).explained).tolist() == [5]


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
    first, second, *_ = methods["tree"].classes[0].interactions
    assert (first.concepts, first.strength) == (("c4", "c20"), pytest.approx(1, abs=0.15))
    assert second.strength < 0.1
    assert "<bdi>c4</bdi> × <bdi>c20</bdi>" in render_report(reader, 5)


@pytest.mark.parametrize("surrogate", ["tree", "mlp", "shapnet"])
def test_an_images_values_average_to_the_classs_importance(product, surrogate):
    question = Question([], [], ["c20"], "marginal", None, False, [], surrogate)
    results = [explain_image(product, name, question).classes[0] for name in product.images]
    size = np.mean([abs(result.values[0].value) for result in results])
    assert size == pytest.approx(abs(product.classes(surrogate, [0])[0].mean[20]), rel=1e-4)
    assert np.std([result.unexplained for result in results]) < 0.25
    assert refusal(explain_image, product, "row 0", replace(question, game="conditional")).part == "game"
