"""The baselines, effects and agreement, against other libraries and explicit loops."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from captum.attr import LayerActivation, LayerGradientXActivation
from captum.concept import TCAV, Classifier, Concept
from scipy import stats
from sklearn.linear_model import BayesianRidge, RidgeClassifier

from tests.support.classifiers import load
from tests.support.samples import planted
from uace.contract.methods import METHODS, MethodOptions
from uace.methods import bayes_mc, ocbm, tcav, ycbm
from uace.methods.base import Layer, Probe
from uace.methods.noise import estimate_noise
from uace.methods.registry import run_method
from uace.networks.classifiers.gradients import layer_and_gradient
from uace.stats import agreement
from uace.stats.effect import effects


def full(probe):
    """With the annotations and the head that every method can use."""
    head = np.linalg.lstsq(probe.features, probe.logits - probe.logits.mean(0), rcond=1e-1)[0].T
    return replace(probe, annotations=(probe.similarities > 0.2).astype(float), head_weight=head)


def estimate(name, probe, **options):
    return run_method(name, probe, MethodOptions(**{name: options}))


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("name", METHODS)
def test_every_method_finds_the_planted_concepts_in_annotations(name, classes):
    probe = full(planted(n=300, classes=classes))
    result = estimate(name, replace(probe, similarities=probe.annotations, annotated=True))
    assert result.score.argmax(axis=1).tolist() == list(range(classes))
    assert name in ("tcav", "skit", "c_skit") or result.fidelity.agreement > 0.5


@pytest.mark.parametrize("name", METHODS)
def test_every_method_survives_degenerate_inputs(name):
    probe = full(planted(n=5))
    similarities, logits = probe.similarities.copy(), probe.logits.copy()
    similarities[:, 1], logits[:, 2] = 0.3, -50
    result = estimate(
        name,
        replace(probe, similarities=similarities, annotations=None if name == "tcav" else similarities, logits=logits),
    )
    assert not result.score[:, 1].any()
    assert name == "tcav" or not result.explained[2]


def test_lasso_weights_meet_the_optimality_conditions():
    probe = planted(k=30)
    weights = ycbm.weights(probe, 0.001)
    x, y = probe.similarities - probe.similarities.mean(0), probe.logits - probe.logits.mean(0)
    pull = (y - x @ weights.T).T @ x / len(x)
    assert 0 < np.count_nonzero(weights) < weights.size
    np.testing.assert_allclose(pull[weights != 0], 0.001 * np.sign(weights[weights != 0]), rtol=0.1)
    assert np.abs(pull[weights == 0]).max() <= 0.0011


def test_ocbm_leaves_a_class_that_is_never_predicted_unexplained():
    probe = planted()
    result = estimate("ocbm", replace(probe, logits=probe.logits - [0, 0, 99]))
    assert result.explained.tolist() == [True, True, False]
    assert np.isnan(result.fidelity.r2).all()
    assert (ocbm.Bottleneck(probe, 1).decide(probe).argmax(1) == probe.logits.argmax(1)).mean() > 0.85


@pytest.mark.parametrize(("n", "k"), [(120, 6), (40, 60)])
def test_bayes_equals_scikit_learns_bayesian_ridge(n, k):
    probe = planted(n=n, k=k)
    result, m = estimate("bayes", probe), probe.noisy.m
    for at, y in enumerate(probe.logits.T):
        reference = BayesianRidge(tol=1e-10).fit(m, y)
        precision = reference.alpha_ * np.cov(m.T, ddof=0) * n + reference.lambda_ * np.eye(k)
        np.testing.assert_allclose(result.mean[at], reference.coef_, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(result.variance[at], np.diag(np.linalg.inv(precision)), rtol=1e-4)


def test_bayes_mc_is_the_mixture_of_its_draws():
    probe = replace(full(planted()), annotated=True)
    probe = replace(probe, similarities=probe.annotations)
    rng, m, s = np.random.default_rng(0), probe.noisy.m, probe.noisy.s
    column = stats.rankdata(probe.similarities.std(axis=0), "ordinal").astype(int) - 1
    draws = [
        BayesianRidge(tol=1e-10).fit(m + s * rng.uniform(-1, 1, m.shape)[:, column], probe.logits[:, 0])
        for _ in range(4)
    ]
    mean, variance = bayes_mc._perturbed(probe, 4)
    coefficients = [draw.coef_ for draw in draws]
    np.testing.assert_allclose(mean[0], np.mean(coefficients, 0), rtol=1e-5)
    np.testing.assert_allclose(
        variance[0], np.var(coefficients, 0) + np.mean([np.diag(d.sigma_) for d in draws], 0), rtol=1e-5
    )


@pytest.mark.parametrize("name", ["ycbm", "ocbm", "simple"])
def test_the_bootstrap_adds_variances_and_changes_no_rank(name):
    probe = full(planted())
    plain, resampled = estimate(name, probe), estimate(name, probe, bootstrap=10)
    assert (plain.variance, plain.significant) == (None, None)
    np.testing.assert_array_equal(resampled.score, plain.mean)
    assert resampled.significant.diagonal().all()


def test_bootstrap_variance_is_near_the_variance_over_fresh_samples():
    population = planted(n=12_000)
    fresh = [ycbm.weights(population.take(rows), 1e-4) for rows in np.arange(12_000).reshape(100, 120)]
    resampled = estimate("ycbm", population.take(np.arange(120)), alpha=1e-4, bootstrap=200)
    assert np.median(resampled.variance / np.var(fresh, axis=0)) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("kind", ["monte_carlo", "distribution_fit"])
def test_other_noise_estimates_see_a_concept_that_the_model_does_not_encode(kind):
    probe = planted(n=200)
    similarities = probe.similarities.copy()
    similarities[:, 5] = np.random.default_rng(1).permutation(similarities[:, 5])
    probe = replace(probe, similarities=similarities)
    noise = estimate_noise(probe, kind).mean(axis=0)
    assert noise[5] > 1.5 * noise[:5].max()
    result = estimate("uace", probe, noise=kind)
    np.testing.assert_array_equal(result.noise, noise)
    assert result.score.argmax(axis=1).tolist() == [0, 1, 2]


def test_effect_is_the_hc3_sandwich_of_the_standardised_slope():
    probe = planted(n=80)
    values = np.column_stack([probe.similarities[:, 0], np.arange(80) < 6, np.arange(80) < 1, np.ones(80)])
    slopes = effects(values, probe.logits)

    def correlation(concept, weights):
        covariance = np.cov(values[:, concept], probe.logits[:, 0], aweights=weights)
        return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])

    for concept in (0, 1):
        design = np.column_stack([np.ones(80), values[:, concept]])
        inverse = np.linalg.pinv(design)
        slack = 1 - np.diag(design @ inverse)
        # Each image's influence, by nudging its weight.
        influence = [
            (correlation(concept, 1 + nudge) - correlation(concept, 1 - nudge)) / 2e-4 for nudge in 1e-4 * np.eye(80)
        ]
        weights = (inverse[1] / slack) ** 2
        quantile = stats.t.ppf(0.975, weights.sum() ** 2 / np.sum(weights**2) - 1)
        assert slopes.value[0, concept] == pytest.approx(correlation(concept, None))
        assert slopes.margin(0.05)[0, concept] == pytest.approx(quantile * np.linalg.norm(influence / slack))
    assert np.isnan(slopes.margin(0.05)[:, 2:]).all()
    assert np.isnan(slopes.value[:, 3]).all()


@pytest.mark.parametrize("slope", [0, 0.4, 5])
@pytest.mark.parametrize("share", [0.05, 0.5])
def test_effect_intervals_cover_under_unequal_variances(share, slope):
    rng = np.random.default_rng(0)
    x = (rng.random((200_000, 1)) < share).astype(float)
    y = slope * x + rng.normal(size=x.shape) * (1 + x)
    truth = np.corrcoef(x.T, y.T)[0, 1]
    fits = [effects(x[rows], y[rows]) for rows in np.arange(200_000).reshape(1000, 200)]
    assert 0.92 <= np.mean([abs(fit.value - truth) <= fit.margin(0.05) for fit in fits]) <= 0.98


def test_agreement_measures():
    score = np.arange(100.0, 0, -1)[None]
    swapped = score.copy()
    swapped[0, [0, 50]] = swapped[0, [50, 0]]
    assert agreement.rank_distance(score, swapped) == pytest.approx(2 * 50 / 21 / 100)
    assert agreement.top_overlap(score, swapped) == 0.9
    assert agreement.kendall_tau(score, swapped) == pytest.approx(1 - 2 * 99 / 4950)
    assert np.isnan(agreement.kendall_tau(score, 0 * score))
    sparse, disjoint = np.eye(80)[[60]], np.eye(80)[[70]]
    assert (agreement.top_overlap(sparse, disjoint), agreement.top_overlap(sparse, sparse)) == (0, 1)
    assert agreement.rank_distance(sparse, disjoint) == 0.5


@pytest.mark.parametrize("name", ["tcav", "bayes_mc"])
def test_sampling_does_not_depend_on_the_order_of_concepts(name):
    probe = replace(full(planted()), annotations=None)
    backwards = estimate(name, replace(probe, similarities=probe.similarities[:, ::-1]))
    np.testing.assert_allclose(backwards.score[:, ::-1], estimate(name, probe).score, rtol=1e-5)


def test_ocbm_gets_no_fidelity_from_concepts_that_the_model_does_not_encode():
    probe = replace(planted(n=400), similarities=np.random.default_rng(1).normal(0.2, 0.02, (400, 30)))
    assert estimate("ocbm", probe).fidelity.agreement < 0.5


def test_tcav_vectors_are_ridge_classifiers():
    outputs = planted(d=40).features
    examples = outputs[:20]
    strength = np.sum((examples - examples.mean(0)) ** 2) / 20
    expected = RidgeClassifier(strength).fit(examples, np.arange(20) < 10).coef_.ravel()
    vector = tcav.concept_vectors(outputs, np.arange(10)[None], np.arange(10, 20)[None])[0]
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected))


def test_tcav_seldom_calls_random_concepts_significant():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 30)) * np.geomspace(5, 0.2, 30)
    head, annotations = rng.normal(size=(100, 30)), (rng.random((200, 40)) < np.geomspace(0.03, 0.5, 40)).astype(float)
    result = estimate("tcav", Probe(features, features @ head.T, annotations, True, annotations, head))
    assert result.significant.any(axis=1).mean() <= 0.1
    assert 0.7 < result.score.std() < 1.2
    assert set(np.unique((result.mean * 10).round(9))) <= set(range(11)), "at the head, each vector scores 0 or 1"


@pytest.mark.filterwarnings("ignore")
def test_tcav_at_an_inner_layer_agrees_with_captum(tiny_model, tiny_checkpoint, tmp_path):
    images = torch.randn(48, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    images[:12, 0] += 1
    network = load(tiny_checkpoint).network
    features, logits = network(images)
    outputs, gradients = layer_and_gradient(network, "layer1", images, centre_logits=False).values()
    torch.testing.assert_close(outputs, LayerActivation(tiny_model, tiny_model.layer1).attribute(images).flatten(1))
    reference = LayerGradientXActivation(tiny_model, tiny_model.layer1, multiply_by_inputs=False)
    torch.testing.assert_close(gradients, reference.attribute(images, target=logits.argmax(1)).flatten(1))

    class Ridge(Classifier):
        def __init__(self):
            self.normals = None

        def train_and_eval(self, loader, **_):
            x, y = (torch.cat(column).detach().double().numpy() for column in zip(*loader, strict=True))
            weight = RidgeClassifier(np.sum((x - x.mean(0)) ** 2) / len(x)).fit(x, y == 0).coef_.ravel()
            self.normals = torch.tensor(np.stack([weight, -weight])).float()

        def weights(self):
            return self.normals

        def classes(self):
            return [0, 1]

    target = int(logits.argmax(1).mode().values)
    layer = Layer(outputs.double().numpy(), gradients.double().numpy())
    space, sensitivity, _ = tcav._space(Probe(features.numpy(), logits.numpy(), np.zeros((48, 1)), layer=layer))
    for number, (present, absent) in enumerate([(np.r_[:12], np.r_[12:24]), (np.r_[24:36], np.r_[36:48])]):
        sets = [
            Concept(at, f"c{at}", torch.utils.data.DataLoader(images[rows], 4))
            for at, rows in enumerate((present, absent))
        ]
        theirs = TCAV(tiny_model, ["layer1"], f"model{number}", Ridge(), save_path=str(tmp_path))
        scores = theirs.interpret(images[logits.argmax(1) == target], [sets], target=target)["0-1"]["layer1"]
        shares, _ = sensitivity(tcav.concept_vectors(space, present[None], absent[None]))
        assert 0 < shares[0, target] < 1
        assert shares[0, target] == pytest.approx(float(scores["sign_count"][0]))
