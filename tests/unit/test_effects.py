"""Controlled effects and changes of effect, against the jackknife."""

import numpy as np
from scipy import stats

from tests.support.gating import CENTRED, DRIFTED, PROBE
from uace.stats.effect import controlled_effects, effects


def test_the_variance_of_a_change_is_the_jackknifes_with_partly_shared_images():
    def change(rows):
        first, second = rows[rows < 400], rows[rows >= 150]
        return (
            stats.pearsonr(PROBE.similarities[first, :1], PROBE.logits[first])[0]
            - stats.pearsonr(PROBE.similarities[second, :1], DRIFTED[second])[0]
        )

    one = effects(PROBE.similarities[:400], PROBE.logits[:400], keep_influence=True)
    other = effects(PROBE.similarities[150:], DRIFTED[150:], keep_influence=True)
    found = one.minus(other, np.arange(150, 400), np.arange(250))
    np.testing.assert_allclose(found.value[:, 0], change(np.arange(600)), atol=1e-12)
    left_out = np.array([change(np.delete(np.arange(600), row)) for row in range(600)])
    np.testing.assert_allclose(found.variance[:, 0], 600 * left_out.var(axis=0), rtol=0.03)


def test_controls_give_the_multiple_regressions_slope_and_its_jackknife_variance():
    x = PROBE.similarities[:, [0]] + PROBE.similarities[:, [3]]
    controls = np.hstack([PROBE.similarities[:, [0, 1, 1]], np.ones((600, 1))])

    def slope(rows):
        design = np.hstack([stats.zscore(x[rows]), controls[rows]])
        return np.linalg.lstsq(design, stats.zscore(CENTRED[rows]))[0][0]

    found = controlled_effects(x, CENTRED, controls)
    np.testing.assert_allclose(found.value[:, 0], slope(np.arange(600)), atol=1e-9)
    left_out = np.array([slope(np.delete(np.arange(600), row)) for row in range(600)])
    np.testing.assert_allclose(found.variance[:, 0], 600 * left_out.var(axis=0), rtol=0.02)


def test_a_change_of_a_controlled_effect_has_the_jackknifes_variance():
    x, controls, rows = PROBE.similarities[:, [3]], PROBE.similarities[:, :2], np.arange(600)

    def change(kept):
        design = np.column_stack([stats.zscore(x[kept]), controls[kept], np.ones(len(kept))])
        return np.linalg.lstsq(design, stats.zscore(DRIFTED[kept, :1]) - stats.zscore(PROBE.logits[kept, :1]))[0][0]

    now, before = (controlled_effects(x, logits[:, :1], controls) for logits in (DRIFTED, PROBE.logits))
    found = now.minus(before, rows, rows)
    np.testing.assert_allclose(found.value[:, 0], change(rows), atol=1e-9)
    left_out = np.array([change(np.delete(rows, row)) for row in rows])
    np.testing.assert_allclose(found.variance[:, 0], 600 * left_out.var(axis=0), rtol=0.03)

    undefined = controlled_effects(x, DRIFTED[:, :1], controls=x)
    assert np.isnan(undefined.minus(before, rows, rows).margin(0.05)).all()
