"""Reliance within class, the effects of edits and shares, against slow and obvious computations."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.reliance import coverage
from uace.stats.clusters import Clusters
from uace.stats.edit_effect import edit_effects
from uace.stats.separation import best_cut, two_groups
from uace.stats.shares import Share, share_interval
from uace.stats.within_class import contrasts, group_sizes, images_to_add, within_class_slopes

RNG = np.random.default_rng(0)
LABELS = RNG.choice([0, 3, 7], 400, p=[0.6, 0.3, 0.1])
VALUES = np.column_stack([RNG.random(400) < np.where(LABELS == 3, 0.85, 0.15), LABELS + RNG.normal(size=400)])
TARGETS = np.eye(8)[LABELS][:, [0, 3, 7]] * 3 + VALUES @ [[0, 2, -1], [0.3, 0, 0]] + RNG.normal(size=(400, 3))
OTHER = TARGETS + VALUES[:, :1] + 0.5 * RNG.normal(size=(400, 3))
CHANGES = np.where(RNG.random((400, 1)) < 0.7, 1 + 0.3 * TARGETS + RNG.normal(size=(400, 3)), np.nan)
ALL = np.arange(400)


def with_dummies(rows, targets=TARGETS):
    dummies, y = np.eye(8)[LABELS[rows]], stats.zscore(targets[rows])
    return np.array([np.linalg.lstsq(np.column_stack([x, dummies]), y)[0][0] for x in stats.zscore(VALUES[rows]).T]).T


def half_the_change(rows, changes=CHANGES, targets=TARGETS):
    return (np.nanmean(changes[rows], axis=0) / 2 / targets[rows].std(axis=0))[:, None]


def assert_is_the_jackknifes(found, estimate):
    np.testing.assert_allclose(found.value, estimate(ALL), atol=1e-10)
    left_out = np.array([estimate(np.delete(ALL, row)) for row in ALL])
    np.testing.assert_allclose(found.variance, 400 * left_out.var(axis=0), rtol=0.04)


def test_reliance_is_the_slope_beside_a_dummy_for_each_class():
    assert_is_the_jackknifes(within_class_slopes(VALUES, TARGETS, LABELS), with_dummies)


def test_an_edits_effect_on_some_images():
    assert_is_the_jackknifes(edit_effects(CHANGES, TARGETS), half_the_change)


def test_changes_with_partly_shared_images():
    first, second, shared = ALL[:300], ALL[100:], (np.arange(100, 300), np.arange(200))
    one, two = (within_class_slopes(VALUES[at], y[at], LABELS[at]) for at, y in ((first, TARGETS), (second, OTHER)))
    assert_is_the_jackknifes(
        one.minus(two, *shared), lambda rows: with_dummies(rows[rows < 300]) - with_dummies(rows[rows >= 100], OTHER)
    )
    one, two = edit_effects(CHANGES[first], TARGETS[first]), edit_effects(2 * CHANGES[second], OTHER[second])
    assert_is_the_jackknifes(
        one.minus(two, *shared),
        lambda rows: half_the_change(rows[rows < 300]) - half_the_change(rows[rows >= 100], 2 * CHANGES, OTHER),
    )


def test_what_cannot_be_estimated_has_no_interval():
    alone = np.where(ALL < 2, 9, LABELS)
    values = np.column_stack([alone == 3, np.ones(400), ALL == 0, VALUES[:, 0]]).astype(float)
    found = within_class_slopes(values, np.column_stack([TARGETS[:, 0], np.ones(400)]), alone)
    assert np.isfinite(found.margin(0.05)).tolist() == [[False, False, False, True], [False] * 4]
    assert np.isnan(edit_effects(np.where(ALL[:, None] < 1, TARGETS, np.nan), TARGETS).margin(0.05)).all()


@pytest.mark.parametrize("trial", coverage.TRIALS.values())
def test_intervals_cover_a_known_truth(trial):
    for name, world in coverage.WORLDS.items():
        if "nequal" in name or "Rare" in name:
            assert 0.92 <= coverage.coverage(trial, world) <= 0.98, name


def test_a_shares_interval_is_scipys():
    for hits in (0, 1, 17, 20):
        assert share_interval(hits, 20, 0.01) == pytest.approx(tuple(stats.binomtest(hits, 20).proportion_ci(0.99)))


@pytest.mark.parametrize(("first", "broken", "mended"), [(0.9, 0.1, 0.1), (0.97, 0.01, 0), (0.6, 0.5, 0.5)])
def test_a_change_of_accuracy_is_covered(first, broken, mended):
    rng, rows, covered = np.random.default_rng(0), np.arange(100), []
    for _ in range(400):
        one = rng.random(100) < first
        other = np.where(one, rng.random(100) >= broken, rng.random(100) < mended)
        one, other = Share(one, Clusters(rows)), Share(other, Clusters(rows))
        low, high = one.minus(other, rows, rows, 0.05)
        covered.append(low <= first * broken - (1 - first) * mended <= high)
    assert np.mean(covered) >= 0.94
    assert high - low < np.ptp(one.minus(other, rows[:0], rows[:0], 0.05)) + 0.05


def test_cuts_are_those_of_a_search():
    values = np.concatenate([RNG.normal(size=70), 3 + RNG.normal(size=30)])
    present, cuts = np.arange(100) >= 70, np.sort(values)[:-1]
    left = [sum(np.var(side) * len(side) for side in (values[values <= cut], values[values > cut])) for cut in cuts]
    cut, explained = two_groups(values)
    assert explained == pytest.approx(1 - min(left) / 100 / values.var())
    assert np.array_equal(values > cut, values > cuts[np.argmin(left)])
    fewest = min(np.sum((values > cut) != present) for cut in cuts)
    assert np.sum((values > best_cut(values, present, -9)) != present) == fewest
    assert best_cut(np.array([0.0, 1]), np.array([False, True]), 0.9) == 0.9


def test_the_images_to_add_are_the_rare_ones():
    images = np.array([True] * 90 + [False] * 105 + [True] * 5), np.repeat([2, 5], 100), Clusters.single(200)
    classes, sizes = group_sizes(*images)
    assert (classes.tolist(), sizes.tolist(), contrasts(*images)) == ([2, 5], [[10, 90], [95, 5]], 15)
    assert images_to_add(sizes, 0.5, 5).tolist() == [[0, 0], [0, 5]]
    filled = sizes + images_to_add(sizes, 2, 5)
    assert np.sum(1 / (1 / filled).sum(axis=1)) == pytest.approx(4 * (9 + 4.75), rel=0.03)


def test_a_patient_with_images_of_several_classes_is_one_contrast():
    patients, labels = np.divmod(np.arange(400), 4)
    assert contrasts(patients < 5, labels, Clusters(patients)) == 5
