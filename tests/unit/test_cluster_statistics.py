"""Intervals that count clusters, against the jackknife that leaves out one cluster at a time."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.clusters import cluster_coverage
from uace.stats import columns
from uace.stats.clusters import Clusters
from uace.stats.edit_effect import edit_effects
from uace.stats.effect import controlled_effects, effects
from uace.stats.own_class import own_change
from uace.stats.shares import Share, share_interval
from uace.stats.within_class import within_class_slopes

RNG = np.random.default_rng(0)
KEYS = RNG.permutation(np.repeat(np.arange(600), RNG.choice([1, 1, 2, 3, 6], 600)))
ALL = np.arange(len(KEYS))
CLUSTERS = Clusters(KEYS)


def correlated(width):
    return RNG.normal(size=(600, width))[KEYS] + 0.5 * RNG.normal(size=(len(KEYS), width))


LABELS = correlated(3).argmax(axis=1)
VALUES = correlated(2) + LABELS[:, None] / 2
TARGETS = np.eye(3)[LABELS] + VALUES @ [[0, 1, -1], [0.3, 0, 0]] + correlated(3)
OTHER = TARGETS + VALUES[:, :1] + correlated(3)
CHANGES = np.where(RNG.random((len(KEYS), 1)) < 0.7, 1 + correlated(3), np.nan)


def correlation(rows, targets=TARGETS):
    return np.corrcoef(targets[rows].T, VALUES[rows].T)[:3, 3:]


def regression(rows, controls, targets=TARGETS):
    y = stats.zscore(targets[rows])
    fits = [np.linalg.lstsq(np.column_stack([x, controls[rows]]), y)[0][0] for x in stats.zscore(VALUES[rows]).T]
    return np.array(fits).T


def assert_is_the_jackknifes(found, estimate, keys=KEYS):
    np.testing.assert_allclose(found.value, estimate(ALL), atol=1e-10)
    left_out = np.array([estimate(ALL[keys != key]) for key in np.unique(keys)])
    np.testing.assert_allclose(found.variance, len(left_out) * left_out.var(axis=0), rtol=0.04)


@pytest.mark.parametrize("rows_a_block", [2048, 100])
def test_effects(monkeypatch, rows_a_block):
    monkeypatch.setattr(columns, "ROWS_A_BLOCK", rows_a_block)
    assert sum(map(len, CLUSTERS.blocks())) == len(KEYS)
    assert_is_the_jackknifes(effects(VALUES, TARGETS, CLUSTERS), correlation)


def test_controlled_effects():
    controls = np.column_stack([VALUES[:, 1], np.ones(len(KEYS))])
    found = controlled_effects(VALUES[:, :1], TARGETS, controls, CLUSTERS)
    assert_is_the_jackknifes(found, lambda rows: regression(rows, controls)[:, :1])


def test_reliance_with_clusters_that_span_classes():
    found = within_class_slopes(VALUES, TARGETS, LABELS, CLUSTERS)
    assert_is_the_jackknifes(found, lambda rows: regression(rows, np.eye(3)[LABELS]))


def test_an_edits_effect():
    found = edit_effects(CHANGES, TARGETS, CLUSTERS)
    assert_is_the_jackknifes(
        found, lambda rows: (np.nanmean(CHANGES[rows], axis=0) / 2 / TARGETS[rows].std(0))[:, None]
    )


def test_a_change_uses_the_clusters_that_either_job_knows():
    first, second = ALL[KEYS < 450], ALL[KEYS >= 150]
    one = effects(VALUES[first], TARGETS[first], CLUSTERS[first], keep_influence=True)
    keys = np.where(KEYS < 450, KEYS, 600 + ALL)  # The second job knows of no clusters.
    two = effects(VALUES[second], OTHER[second], keep_influence=True)
    shared = np.flatnonzero(np.isin(first, second)), np.flatnonzero(np.isin(second, first))

    def change(rows):
        return correlation(np.intersect1d(rows, first)) - correlation(np.intersect1d(rows, second), OTHER)

    assert_is_the_jackknifes(one.minus(two, *shared), change, keys)


def test_copies_give_the_intervals_of_their_originals():
    originals = ALL[:60]
    copies = np.repeat(originals, 5)

    def intervals(rows):
        clusters, own = Clusters(rows), np.eye(3, dtype=bool)[LABELS[rows]]
        right, also_right = (Share(y[rows].argmax(axis=1) == LABELS[rows], clusters) for y in (TARGETS, OTHER))
        every = np.arange(len(rows))
        return [
            effects(VALUES[rows], TARGETS[rows], clusters).margin(0.05),
            within_class_slopes(VALUES[rows], TARGETS[rows], LABELS[rows], clusters).margin(0.05),
            edit_effects(CHANGES[rows], TARGETS[rows], clusters).margin(0.05),
            own_change(CHANGES[rows], TARGETS[rows], own, clusters),
            right.interval(),
            right.minus(also_right, every, every, 0.05),
        ]

    for of_copies, of_originals in zip(intervals(copies), intervals(originals), strict=True):
        np.testing.assert_allclose(of_copies, of_originals, rtol=1e-9)


def test_with_few_mistakes_a_cluster_counts_as_about_one_image():
    clusters = Clusters(np.repeat(np.arange(15), 3))
    perfect = Share(np.ones(45, bool), clusters).interval()
    assert perfect == pytest.approx(share_interval(15, 15))
    assert Share(np.arange(45) > 0, clusters).interval()[0] < perfect[0]
    assert Share(np.ones(45, bool), Clusters(np.zeros(45))).interval() == pytest.approx(share_interval(1, 1))


@pytest.mark.parametrize("trial", cluster_coverage.TRIALS.values())
def test_intervals_cover_a_known_truth(trial):
    for name, world in cluster_coverage.WORLDS.items():
        assert 0.92 <= cluster_coverage.coverage(trial, world) <= 0.98, name
