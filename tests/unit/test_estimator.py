"""U-ACE's fast paths against the slow, obvious computation of each formula."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.formulas import equation_1
from tests.support.samples import CONCEPTS, means, parts, planted, run
from uace.contract.methods import UaceOptions
from uace.methods import base, uace
from uace.methods.alignment import alignment
from uace.methods.base import Probe
from uace.methods.ridge import LeaveOneOut, Ridge
from uace.methods.sparsify import sparsify
from uace.stats import columns
from uace.stats.columns import centre

SHAPES = [(40, 8, 5), (30, 60, 5), (30, 8, 70), (25, 60, 70)]


def slow_loo_mse(x, y, rho):
    errors = []
    for left_out in range(len(x)):
        rest_x, rest_y = np.delete(x, left_out, 0), np.delete(y, left_out, 0)
        centred = rest_x - rest_x.mean(0)
        weights = np.linalg.solve(centred.T @ centred + rho * np.eye(x.shape[1]), centred.T @ rest_y)
        errors.append(y[left_out] - rest_y.mean(0) - (x[left_out] - rest_x.mean(0)) @ weights)
    return np.mean(np.square(errors), axis=0)


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_alignment_is_an_explicit_leave_one_out_loop(n, d, k):
    probe = planted(n, d, k)
    standardised = (probe.similarities - probe.similarities.mean(0)) / probe.similarities.std(0)
    singular = np.linalg.svd(probe.features - probe.features.mean(0), compute_uv=False)
    errors = [slow_loo_mse(probe.features, standardised, rho) for rho in np.mean(singular**2) * np.logspace(-3, 3, 13)]
    expected = np.sqrt(np.maximum(0, 1 - np.min(errors, axis=0)))
    np.testing.assert_allclose(alignment(probe.features, probe.similarities)[0], expected, atol=1e-8)


@pytest.mark.parametrize("kind", ["outlying images", "near copies", "rare annotations", "faint features"])
@pytest.mark.parametrize(("n", "k"), [(12, 100), (41, 40), (70, 30)])
def test_the_survey_of_strengths_is_an_explicit_loop_where_single_images_have_great_leverage(n, k, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, k))
    x = {
        "outlying images": x * rng.lognormal(0, 2, (n, 1)),
        "near copies": x[np.arange(n) // 2] + 1e-3 * rng.normal(size=(n, k)),
        "rare annotations": (x > np.linspace(0, 2.5, k)).astype(float),
        "faint features": x * np.logspace(0, -4, k),
    }[kind]
    signal = x @ rng.normal(size=(k, 20))
    y = signal + rng.normal(size=signal.shape) * signal.std() * np.logspace(-3, 1, 20)
    ridge = Ridge(centre(x))
    strengths = ridge.d2.sum() * np.logspace(2, -6, 49)
    expected = [slow_loo_mse(x, y, rho) for rho in strengths[::4]]
    np.testing.assert_allclose(LeaveOneOut(ridge, centre(y), strengths).survey[::4], expected, rtol=5e-4)


def test_noise_does_not_align_when_features_outnumber_images():
    rng = np.random.default_rng(0)
    assert alignment(rng.normal(size=(100, 512)), rng.normal(size=(100, 200)))[0].mean() < 0.1


def test_proposition_1():
    probe = planted()
    theta, alpha = np.arccos(probe.similarities), np.arccos(probe.noisy.alignment)
    upper, lower = np.cos(theta - alpha), np.cos(theta + alpha)
    np.testing.assert_allclose(probe.noisy.m, (upper + lower) / 2)
    np.testing.assert_allclose(probe.noisy.noise, np.mean(upper - lower, axis=0) / 2)
    np.testing.assert_allclose(replace(probe, annotated=True).noisy.noise, np.sin(alpha))


@pytest.mark.parametrize("tuning", ["cross_validated", "paper"])
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_posterior_is_the_direct_inverse(n, d, k, tuning):
    probe = planted(n, d, k)
    result = uace.estimate(probe, UaceOptions(tuning=tuning))
    assert result.explained.all()
    for at, (lam, beta) in enumerate(zip(*result.hyperparameters.values(), strict=True)):
        mean, variance = equation_1(probe.noisy.m, probe.logits[:, at], probe.noisy.noise, lam, beta)
        np.testing.assert_allclose(result.mean[at], mean, rtol=1e-6)
        np.testing.assert_allclose(result.variance[at], variance, rtol=1e-6)


@pytest.mark.parametrize(("n", "d", "k"), SHAPES[::3])
def test_cross_validated_takes_the_largest_strength_within_nine_tenths_of_the_best(n, d, k):
    probe = planted(n, d, k)
    x = probe.noisy.m / probe.noisy.noise
    squares = np.sum((x - x.mean(0)) ** 2, axis=0)
    strengths = np.maximum(squares.sum() * np.logspace(-6, 2, 49), squares.max() / 10)
    mse = np.array([slow_loo_mse(x, probe.logits, rho) for rho in strengths])
    posterior = uace.Posterior(probe, UaceOptions())
    for at, r2 in enumerate((1 - mse / probe.logits.var(0)).T):
        chosen = np.flatnonzero(r2 >= 0.9 * r2.max())[-1]
        assert posterior.rho[at] == pytest.approx(strengths[chosen])
        assert posterior.beta[at] == pytest.approx(1 / mse[chosen, at])


def test_paper_tuning_minimises_the_sampled_objective_of_appendix_b():
    probe = planted(n=60)
    probe = replace(probe, similarities=np.clip(15 * (probe.similarities - 0.2), -0.95, 0.95))
    m, s, noise, y = centre(probe.noisy.m), probe.noisy.s, probe.noisy.noise, probe.logits[:, 0]
    z = np.random.default_rng(0).uniform(-s, s, (4000, *s.shape))

    def expected_error(rho):
        mean, _ = equation_1(m, y, noise, 1 / rho, 1)
        return np.mean(np.sum((y - y.mean() - (m + np.concatenate([z, -z])) @ mean) ** 2, axis=1))

    posterior = uace.Posterior(probe, UaceOptions(tuning="paper"))
    rho = posterior.rho[0]
    assert expected_error(rho) < min(expected_error(rho * 1.05), expected_error(rho / 1.05))
    assert posterior.beta[0] == pytest.approx(60 / expected_error(rho), rel=0.005)


@pytest.mark.parametrize("k", [6, 80])
def test_fidelity_is_that_of_refitting_without_the_held_out_images(k):
    probe = planted(n=50, k=k)
    predicted, actual = [], []
    for training, test in probe.folds:
        assert not set(training.logits[:, 0]) & set(test.logits[:, 0])
        fitted = uace.Posterior(Probe(training.features, training.logits, training.similarities), UaceOptions())
        m = test.similarities * training.noisy.alignment - training.noisy.m.mean(0)
        predicted += list(m @ fitted.mean.T + training.logits.mean(0))
        actual += list(test.logits)
    assert len(actual) == 50
    fidelity = uace.estimate(probe, UaceOptions()).fidelity
    np.testing.assert_allclose(fidelity.r2, 1 - np.mean(np.subtract(predicted, actual) ** 2, 0) / np.var(actual, 0))
    assert fidelity.agreement == np.mean(np.argmax(predicted, 1) == np.argmax(actual, 1))


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("kappa", [0, 0.02, 0.2, 1])
def test_sparsify_takes_the_largest_affordable_threshold(classes, kappa):
    probe = planted(k=20, classes=classes)
    posterior, y = uace.Posterior(probe, UaceOptions()), probe.logits
    size = np.abs(posterior.mean)

    def quality(threshold):
        predicted = posterior.design[:] @ (posterior.mean * (size >= threshold)).T + y.mean(0)
        return np.mean(predicted.argmax(1) == y.argmax(1)) if classes > 1 else 1 - np.var(predicted - y) / y.var()

    threshold = max(t for t in [np.inf, *size.ravel()] if quality(t) >= quality(0) - kappa - 1e-12)
    np.testing.assert_array_equal(sparsify(posterior.mean, posterior.design, y, kappa), size >= threshold)


@pytest.mark.parametrize("seed", range(12))
def test_sparsify_heeds_classes_that_no_image_has(seed):
    rng = np.random.default_rng(seed)
    design, weights = centre(rng.normal(size=(12, 5))), rng.normal(size=(60, 5)) * (rng.random((60, 1)) > 0.2)
    y = design @ weights.T + 0.3 * rng.normal(size=(12, 60))
    size = np.abs(weights)

    def agreement(threshold):
        return np.mean((design @ (weights * (size >= threshold)).T + y.mean(0)).argmax(1) == y.argmax(1))

    threshold = max(t for t in [np.inf, *size.ravel()] if agreement(t) >= agreement(0) - 0.1)
    np.testing.assert_array_equal(sparsify(weights, design, y, 0.1), size >= threshold)


def test_a_design_of_zeros_has_no_directions():
    assert Ridge(np.zeros((5, 3))).d2.size == 0


@settings(max_examples=15)
@given(
    st.integers(0, 1000),
    st.sampled_from([1e-3, 0.5, 40.0]),
    st.floats(-20, 20),
    st.sampled_from(["paper", "cross_validated"]),
)
def test_order_scale_and_offset_change_nothing(seed, scale, offset, tuning):
    rng = np.random.default_rng(seed)
    probe, images, concepts = planted(n=40, seed=seed), rng.permutation(40), rng.permutation(6)
    moved = replace(probe, logits=scale * probe.logits + offset, similarities=probe.similarities[:, concepts])
    options = {"method_options": {"uace": {"tuning": tuning}}}
    before = run(options, **parts(probe))
    after = run(options, **parts(moved.take(images), np.take(CONCEPTS, concepts)))
    np.testing.assert_allclose(means(after), scale * means(before)[:, concepts], rtol=1e-5)
    for old, new in zip(before.classes, after.classes, strict=True):
        np.testing.assert_allclose(new.columns["score"], old.columns["score"][concepts], rtol=1e-5)
        np.testing.assert_array_equal(new.columns["selected"], old.columns["selected"][concepts])
        assert new.r2 == pytest.approx(old.r2, abs=1e-6)


@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_blocks_of_rows_change_nothing(n, d, k, monkeypatch):
    whole = uace.estimate(planted(n, d, k), UaceOptions())
    monkeypatch.setattr(columns, "ROWS_A_BLOCK", 7)
    monkeypatch.setattr(base, "_NUMBERS_IN_KEPT_FOLDS", 0)
    pieces = uace.estimate(planted(n, d, k), UaceOptions())
    np.testing.assert_allclose(pieces.fidelity.r2, whole.fidelity.r2, rtol=1e-6)
    np.testing.assert_allclose([pieces.mean, pieces.variance], [whole.mean, whole.variance], rtol=1e-6)
    for name in ("selected", "margin", "significant", "effect", "effect_margin"):
        np.testing.assert_allclose(getattr(pieces, name), getattr(whole, name), rtol=1e-6)
