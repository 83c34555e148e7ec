"""U-ACE on real CLIP similarities."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.samples import cifar, planted
from uace.contract.methods import UaceOptions
from uace.methods import uace
from uace.methods.ridge import LeaveOneOut, Ridge
from uace.stats.columns import centre


@pytest.mark.parametrize("probe", [cifar, planted, lambda: replace(planted(k=40, n=30), annotated=True)])
def test_pyro_agrees_with_paper_within_three_percent(probe):
    paper, pyro = (uace.Posterior(probe(), UaceOptions(tuning=tuning)) for tuning in ("paper", "pyro"))
    np.testing.assert_allclose(pyro.rho, paper.rho, rtol=0.03)
    np.testing.assert_allclose(pyro.beta, paper.beta, rtol=0.03)
    np.testing.assert_allclose(pyro.variance(), paper.variance(), rtol=0.03)
    np.testing.assert_allclose(pyro.mean, paper.mean, atol=0.03 * np.abs(paper.mean).max())


def test_shuffled_columns_among_real_ones_are_not_significant():
    probe = cifar()
    shuffled = np.random.default_rng(0).permuted(probe.similarities[:, :200], axis=0)
    result = uace.estimate(replace(probe, similarities=np.hstack([probe.similarities, shuffled])), UaceOptions())
    assert result.significant[:, :730].any()
    assert not result.significant[:, 730:].any()


def test_a_list_of_pure_noise_explains_nothing():
    probe = cifar().take(np.arange(200))
    probe = replace(probe, similarities=np.random.default_rng(0).permuted(probe.similarities, axis=0))
    assert uace.Posterior(probe, UaceOptions()).explained.any(), "leave-one-out alone is fooled"
    result = uace.estimate(probe, UaceOptions())
    assert not result.explained.any()
    assert not result.significant.any()
    assert not result.mean.any()


@pytest.mark.parametrize("concepts", [100, 730])
def test_the_survey_of_strengths_is_good_to_five_digits_on_real_data(concepts):
    probe = cifar()
    ridge, y = Ridge(centre(probe.similarities[:, :concepts])), centre(probe.logits * 1e25)
    errors = LeaveOneOut(ridge, y, ridge.d2.sum() * np.logspace(2, -6, 49))
    exact = [errors.exact(np.full(10, at)) for at in range(49)]
    np.testing.assert_allclose(errors.survey, exact, rtol=1e-5)
    assert np.mean(np.abs(errors.survey / exact - 1)) < 3e-7, "most errors are those of float32 alone"
