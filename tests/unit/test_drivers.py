"""Drivers against exact enumeration and planted truths, the noise floor, decoys and headlines."""

import io
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas
import pytest
from scipy import optimize, special, stats

import uace
from tests.support.formulas import equation_1
from tests.support.samples import CLASSES, CONCEPTS, lines, npz, planted
from uace.cli.display import results
from uace.cli.report_tables import show_report
from uace.contract.methods import MethodOptions
from uace.methods.base import Probe
from uace.methods.decoys import WORDS, against_decoys, decoy_words
from uace.methods.drivers import find_drivers
from uace.methods.registry import run_method
from uace.methods.single_effects import single_effect
from uace.pipelines.explanation import pipeline
from uace.report.headline import headline
from uace.stats.columns import standardise


def drivers_of(values, targets):
    count = values.shape[1]
    return find_drivers(values, targets, np.ones(count), np.full((targets.shape[1], count), True))


def correlated(rng, n, k):
    """Concepts that share a few factors, as an encoder's similarities do."""
    return standardise(rng.normal(size=(n, 4)) @ rng.normal(size=(4, k)) / 2 + rng.normal(size=(n, k)))


def test_one_effect_has_the_exact_posterior():
    rng = np.random.default_rng(0)
    z = correlated(rng, 30, 5)
    y = 0.6 * z[:, 2] + rng.normal(size=30)
    covariance = np.eye(30) + 0.02 * z @ z.T
    inverse = np.linalg.inv(covariance)
    precision = np.diag(z.T @ inverse @ z)
    log_factor, found = single_effect((y @ inverse @ z)[None], precision[None])

    def gain(column, prior):
        with_it = stats.multivariate_normal(cov=covariance + prior * np.outer(column, column))
        return with_it.logpdf(y) - stats.multivariate_normal(cov=covariance).logpdf(y)

    prior = optimize.minimize_scalar(lambda prior: -gain(z[:, 2], prior), bounds=(0, 1), options={"xatol": 1e-9}).x
    gains = np.array([gain(column, prior) for column in z.T])
    np.testing.assert_allclose(found.probability[0], special.softmax(gains), rtol=1e-4)
    assert log_factor[0] == pytest.approx(np.log(np.exp(gains).mean()), rel=1e-4)
    mean = prior * z[:, 2] @ np.linalg.solve(covariance + prior * np.outer(z[:, 2], z[:, 2]), y)
    assert found.mean[0, 2] == pytest.approx(mean, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_two_effects_agree_with_the_enumeration_of_every_pair(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(120, 12))
    z[:, 1] = z[:, 0] + 0.1 * rng.normal(size=120)
    z = standardise(z)
    y = standardise((z[:, [0]] - 0.8 * z[:, [5]] + z @ rng.normal(0, 0.1, (12, 1))) + rng.normal(size=(120, 1)))[:, 0]

    def log_likelihood(pair, log_variances):
        noise, dense, *priors = np.exp(log_variances)
        covariance = noise * np.eye(120) + dense * z @ z.T + (z[:, pair] * priors) @ z[:, pair].T
        return -(np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)) / 2

    best = optimize.minimize(lambda at: -log_likelihood([0, 5], at), [-1, -6, -1, -1], bounds=[(-14, 0)] * 4).x
    pairs = [list(pair) for pair in permutations(range(12), 2)]
    exact = np.zeros(12)
    for pair, probability in zip(pairs, special.softmax([log_likelihood(pair, best) for pair in pairs]), strict=True):
        exact[pair] += probability
    found = np.zeros(12)
    for driver in drivers_of(z, y[:, None])[0]:
        found[driver.members] = driver.probabilities
    np.testing.assert_allclose(found, exact, atol=0.06)


def test_planted_concepts_are_found_over_a_thin_spread_and_their_weights_are_covered():
    rng = np.random.default_rng(0)
    z = correlated(rng, 400, 150)
    chosen = np.array([rng.choice(150, 3, replace=False) for _ in range(60)])
    y = z[:, chosen].sum(axis=2) + z @ rng.normal(0, 0.05, (150, 60)) + rng.normal(size=(400, 60))
    found = drivers_of(z, y)
    hits = [driver.members[0] in truth for sets, truth in zip(found, chosen, strict=True) for driver in sets]
    assert sum(hits) >= 175
    assert np.mean(hits) >= 0.97
    errors = [
        (one.weight - 1 / scale) / one.deviation for sets, scale in zip(found, y.std(0), strict=True) for one in sets
    ]
    assert np.mean(np.abs(errors) < 1.96) >= 0.85


@pytest.mark.parametrize("concepts", [2, 10, 150])
def test_noise_seldom_has_a_driver(concepts):
    rng = np.random.default_rng(0)
    assert (
        np.mean([bool(sets) for sets in drivers_of(correlated(rng, 200, concepts), rng.normal(size=(200, 300)))]) < 0.05
    )


def test_a_signal_spread_over_synonyms_is_one_driver_where_no_weight_is_significant():
    rng, probe = np.random.default_rng(0), planted(n=100)
    synonyms = probe.similarities[:, [0]] + rng.normal(0, 0.002, (100, 8))
    logits = probe.logits + rng.normal(0, 5, (100, 3))
    probe = replace(probe, logits=logits, similarities=np.hstack([probe.similarities[:, 1:], synonyms]))
    estimate = run_method("uace", probe, MethodOptions())
    (driver,) = estimate.drivers[0]
    assert set(driver.members) <= set(range(5, 13))
    assert len(driver.members) > 3
    assert not estimate.significant[0, 5:].any()


def test_in_a_short_list_the_dense_term_leaves_the_large_weights_to_the_drivers():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 6))
    weights = np.array([0.6, 0.5, -0.4, 0.3, 0.03, -0.03])
    (found,) = drivers_of(values, values @ weights[:, None] + rng.normal(0, 0.3, (300, 1)))
    assert [list(one.members) for one in found] == [[0], [1], [2], [3]]


def test_the_difference_between_two_wordings_gives_no_driver():
    rng = np.random.default_rng(0)
    shared, hidden = rng.normal(size=(2, 800, 1))
    assert drivers_of(shared + 0.15 * hidden * [1, -1], hidden + rng.normal(0, 0.1, (800, 1))) == [[]]


def test_opposites_are_two_drivers_with_their_own_signs():
    rng = np.random.default_rng(0)
    values = (rng.random((200, 5)) < 0.5).astype(float)
    values[:, 1] = 1 - values[:, 0]
    (found,) = drivers_of(values, values[:, [0]] + rng.normal(0, 0.3, (200, 1)))
    assert {(*one.members, np.sign(one.weight), round(one.probabilities[0], 2)) for one in found} == {
        (0, 1, 0.5),
        (1, -1, 0.5),
    }


def test_a_class_is_not_built_from_the_difference_between_two_wordings_unless_they_are_annotations():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 2))
    probe = Probe(features, features[:, [1]], 0.2 + 0.02 * (features[:, [0]] + 0.03 * features[:, [1]] * [1, -1]))
    estimate = run_method("uace", probe, MethodOptions())
    assert np.abs(estimate.mean * probe.noisy.m.std(axis=0)).max() < 0.6
    assert estimate.fidelity.r2[0] < 0.1
    assert run_method("uace", replace(probe, annotated=True), MethodOptions()).fidelity.r2[0] > 0.85


def test_at_the_noise_floor_the_posterior_is_still_equation_1():
    probe = planted(k=2, classes=1)
    estimate = run_method("uace", probe, MethodOptions())
    lam, beta = (estimate.hyperparameters[name][0] for name in ("lambda", "beta"))
    penalties = estimate.noise**2 / (lam * beta) / (len(probe) * probe.noisy.m.var(axis=0))
    assert penalties.min() >= 0.1 - 1e-9
    mean, _ = equation_1(probe.noisy.m, probe.logits[:, 0], estimate.noise, lam, beta)
    np.testing.assert_allclose(estimate.mean[0], mean)


def test_decoys_leave_out_the_jobs_own_words():
    assert set(WORDS) - set(decoy_words(["Sea_anchors", "a LOBSTER claw", "harpoon"])) == {"anchor", "lobster"}


def test_a_word_like_the_decoys_beats_them_three_times_in_a_hundred():
    rng = np.random.default_rng(0)
    words, y = correlated(rng, 200, 500), rng.normal(size=(200, 40))
    test = against_decoys(words[:, 100:], words[:, :100], y)
    sizes = np.abs(np.corrcoef(y.T, words.T)[:40, 40:])
    np.testing.assert_array_equal(test.beats, sizes[:, 100:] > np.quantile(sizes[:, :100], 0.97, axis=1)[:, None])
    assert 0.02 < test.beats.mean() < 0.06
    assert not test.finds_a_clear_concept(list(range(40)))


def explain(tmp_path, probe, class_names=CLASSES, **options):
    arrays = {"features": probe.features, "logits": probe.logits, "similarities": probe.similarities}
    (tmp_path / "activations.npz").write_bytes(npz(**arrays, class_names=class_names))
    (tmp_path / "concepts.txt").write_bytes(lines(CONCEPTS))
    given = {"activations": tmp_path / "activations.npz", "concepts": tmp_path / "concepts.txt"}
    return uace.explain(**given, options=options, progress=False)


def printed(report):
    with results.capture() as captured:
        show_report(report, 5)
    return captured.get()


def test_drivers_reach_the_report_the_table_the_file_and_the_terminal(tmp_path):
    explanation = explain(tmp_path, planted())
    classes = explanation.report.methods["uace"].classes
    assert [[driver.concepts for driver in result.drivers] for result in classes] == [[[name]] for name in CONCEPTS[:3]]
    frame = explanation.to_dataframe()
    rows = frame[frame.driver == 1]
    assert list(rows.concept) == CONCEPTS[:3]
    assert list(rows.driver_low) == [result.drivers[0].weight_interval[0] for result in classes]
    explanation.save(tmp_path / "report.csv")
    saved = pandas.read_csv(io.BytesIO((tmp_path / "report.csv").read_bytes()))
    np.testing.assert_allclose(saved.filter(like="driver"), frame.filter(like="driver").astype(float))
    explanation.save(tmp_path / "result.uace")
    assert uace.load(tmp_path / "result.uace").report == explanation.report
    assert "driver: wheel (100%)" in printed(explanation.report)


def test_two_mirrored_classes_are_printed_once(tmp_path):
    probe = planted()
    mirrored = explain(tmp_path, replace(probe, logits=probe.logits[:, [0]] * [1, -1]), ["plane", "car"]).report
    assert [result.opposite for result in mirrored.methods["uace"].classes] == ["car", "plane"]
    assert printed(mirrored).count("driver: wing") == 1
    apart = explain(tmp_path, replace(probe, logits=probe.logits[:, :2]), ["plane", "car"]).report
    assert [result.opposite for result in apart.methods["uace"].classes] == [None, None]


@pytest.mark.parametrize("is_readable", [True, False])
def test_concepts_that_do_no_better_than_decoys_are_not_significant_and_the_report_says_so_first(
    tmp_path, monkeypatch, is_readable
):
    def with_decoys(*arguments):
        found = measure(*arguments)
        rng = np.random.default_rng(1)
        decoys = rng.normal(size=(120, 100))
        if not is_readable:  # Some follow each logit better than any concept does.
            decoys[:, :30] = np.tile(found.rows.logits, 10) + 0.1 * decoys[:, :30]
        return replace(found, rows=replace(found.rows, decoys=decoys))

    measure = pipeline.measure
    monkeypatch.setattr(pipeline, "measure", with_decoys)
    report = explain(tmp_path, planted(), methods=["uace", "bayes"]).report
    for method in report.methods.values():
        for result, own in zip(method.classes, CONCEPTS, strict=False):
            first = result.importances[0]
            assert (first.concept, first.significant, first.beats_decoys) == (own, is_readable, is_readable)
            assert first.credible_interval[0] > 0
            assert [entry.concept for entry in result.headline[:1]] == [own] * is_readable
    assert [bool(result.drivers) for result in report.methods["uace"].classes] == [is_readable] * 3
    warnings = [warning.detail for warning in report.warnings if warning.code == "concepts_not_readable"]
    assert warnings == ([] if is_readable else [printed(report).splitlines()[0]])


def test_a_headline_has_drivers_then_reliance_and_no_concept_whose_signs_disagree():
    rows = pandas.DataFrame(
        [
            ("a driver", 1, 0.6, 0.0, 0.5),
            ("a driver against its effect", 3, -0.3, 0.0, 0.4),
            ("relied on", 2, 0.2, 0.3, np.nan),
            ("relied on, the other way", 9, 0.5, -0.4, np.nan),
            ("relied on, against the class", -2, -0.2, -0.5, np.nan),
            ("only a high score", 8, 0.5, -0.05, np.nan),
        ],
        columns=["name", "score", "effect", "reliance", "driver_weight"],
    ).assign(reliance_margin=0.1, significant=False)
    columns = {name: rows[name].to_numpy() for name in rows}
    assert list(headline(columns, [0, 1], both_signs=False)) == [0, 4, 2]
    assert list(headline(columns, [], both_signs=False)) == [4, 2, 5, 0]
    assert list(headline(columns | {"significant": rows.score.to_numpy() > 5}, [0], both_signs=False)) == [0, 4, 2, 5]
