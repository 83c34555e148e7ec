"""Tests by betting and an image's concept values: on real data, and through a service."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.attributions import betting as study
from tests.support.gating import NAMES, PROBE, gate, rule
from tests.support.samples import CONCEPTS, cifar, finish, parts, problem
from uace.shapley.exact import exact
from uace.shapley.game import Game

# The most that 500 runs at a true rate of 5% give, 99 times in 100.
LIMIT = stats.binom.ppf(0.99, 500, 0.05) / 500


@pytest.mark.parametrize(
    "null",
    [
        study.skit_null,
        lambda values, rng: study.c_skit_null(values, study.LINKS["linear"], rng),
        lambda values, rng: study.c_skit_null(
            (values > np.quantile(values, 0.8, axis=0)) * 1.0, study.LINKS["noisier where it is high"], rng
        ),
        lambda values, rng: study.x_skit_null(values, None, rng),
        lambda values, rng: study.x_skit_null(values, study.LINKS["linear"], rng),
        lambda values, rng: study.xrt_rates(0, rng),
    ],
    ids=["skit", "c_skit", "c_skit on marks", "x_skit", "x_skit given", "xrt"],
)
def test_each_test_keeps_its_level_over_500_null_runs_with_selection(null):
    assert max(null(cifar().similarities[:300, :100], np.random.default_rng(1))) <= LIMIT


def test_the_tests_tell_a_cause_from_its_proxy_and_gates_use_them(backend):
    similarities, wing = PROBE.similarities.copy(), stats.zscore(PROBE.similarities[:, 0])
    similarities[:, 3] = 0.7 * similarities[:, 0] + 0.3 * similarities[:, 3]
    similarities[:, 5] = 0.1
    noise = np.random.default_rng(0).normal(size=(600, 3))
    named = {"concepts": ["WING", "sky", "road", "whisker"]}
    options = {"methods": ["uace", "skit", "c_skit"], "method_options": {"skit": named, "c_skit": named}}
    logits = np.column_stack([2 * wing, 4 * np.abs(wing), 0 * wing]) + noise
    job_id = finish(backend, options, **parts(PROBE, similarities=similarities, logits=logits))
    expected = [
        (rule("detected", method="skit"), "pass"),
        (rule("detected", concept="sky", method="skit"), "pass"),
        (rule("detected", method="c_skit"), "pass"),
        (rule("detected", concept="sky", method="c_skit"), "inconclusive"),
        (rule("detected", concept="road", method="skit"), "inconclusive"),
        (rule("detected", concept="fur", method="skit"), "inconclusive"),
        (rule("detected", concept="whisker", method="skit"), "inconclusive"),
        (rule("in_top", concept="fur", method="skit", top=6), "inconclusive"),
        # A U shape has next to no correlation.
        (rule("important", "car", target="logit", tolerance=0.3), "fail"),
        (rule("detected", "car", method="skit"), "pass"),
    ]
    answer = gate(backend, job_id, *(given for given, _ in expected))
    assert [result.verdict for result in answer.rules] == [verdict for _, verdict in expected]


@pytest.fixture(scope="module")
def explained(production):
    options = {"methods": ["uace", "skit"], "method_options": {"skit": {"leading": 2}}}
    return production.report(production.submit(options, **parts(PROBE, images=NAMES)))


def test_the_report_gives_e_values_only_for_tested_concepts(explained):
    first, *_, last = sorted(
        explained["methods"]["skit"]["classes"][0]["importances"], key=lambda e: -(e["e_value"] or 0)
    )
    assert (first["concept"], first["rank"], first["significant"]) == ("wing", 1, True)
    assert 0 < first["rejection_time"] < 100 < first["e_value"]
    assert [last[key] for key in ("e_value", "rejection_time", "significant", "selected")] == [None, None, None, False]


def test_an_images_concept_values_are_the_surrogates_shapley_values(production, explained):
    row, url = int(PROBE.logits[:, 1].argmax()), f"/explanations/{explained['id']}/images"
    (result,) = production.http.get(f"{url}/{NAMES[row]}").json()["classes"]
    fitted = {entry["concept"]: entry for entry in explained["methods"]["uace"]["classes"][1]["importances"]}
    weights = np.array([fitted[name]["mean"] for name in CONCEPTS])
    m = PROBE.similarities * [concept["alignment"] for concept in explained["concepts"]]
    marginal = Game(6, lambda z: (np.where(z[:, None], m[row], m) @ weights).mean(axis=1, keepdims=True))
    values = {entry["concept"]: entry for entry in result["values"]}
    assert (result["name"], result["values"][0]["concept"]) == ("car", "wheel")
    np.testing.assert_allclose([values[name]["value"] for name in CONCEPTS], exact(marginal).values[:, 0], atol=1e-5)
    scale = m[row, 1] - m[:, 1].mean()
    np.testing.assert_allclose(
        values["wheel"]["credible_interval"], np.multiply(fitted["wheel"]["credible_interval"], scale), 1e-5
    )

    params = {"game": "conditional", "top": 2, "class": "car", "test": "x_skit", "given": "sky"}
    (other,) = production.http.get(f"{url}/{row}.jpg", params=params).json()["classes"]
    for answer in (result, other):
        total = sum(entry["value"] for entry in answer["values"]) + answer["other_concepts"] + answer["unexplained"]
        assert answer["base_value"] + total == pytest.approx(PROBE.logits[row, 1], rel=1e-6)
    assert [test["concept"] for test in other["tests"] if test["significant"]] == ["wheel"]
    assert "Nearest" in problem(production.http.get(f"{url}/pics/0.jpeg"), 404)["detail"]
