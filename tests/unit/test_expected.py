"""The check against the user's own outputs."""

import numpy as np
import pandas
import pytest
import torch
from scipy.special import expit, log_softmax, softmax

from tests.support.samples import CLASSES, TINY_MODEL, parts, planted, refusal, run, zipped

PROBE, IMAGES = planted(), [f"{row}.png" for row in range(120)]
LOGITS = PROBE.logits[:8]


def table(values, columns=CLASSES, images=IMAGES, **how):
    return pandas.DataFrame(values, pandas.Index(images[: len(values)], name="image"), columns).to_csv(**how).encode()


def check(expected, logits=PROBE.logits, **model):
    given = parts(PROBE, images=IMAGES, logits=logits, class_names=CLASSES[: logits.shape[1]])
    return run({"methods": ["bayes"], "model": model}, expected=expected, **given).summary.provenance.expected


@pytest.mark.parametrize(
    ("expected", "form"),
    [
        (table(LOGITS), "logits"),
        (table(LOGITS[:, ::-1], CLASSES[::-1], float_format="%.2f", sep=";", decimal=","), "logits"),
        (table(LOGITS.astype(np.float16), ["0", "1", "2"]), "logits"),
        (table(softmax(LOGITS, axis=1), float_format="%.4f"), "probabilities"),
        (table(softmax(LOGITS, axis=1), float_format="%.3g"), "probabilities"),
        (table(100 * softmax(LOGITS, axis=1), float_format="%.1f%%"), "probabilities"),
        (table(log_softmax(LOGITS, axis=1)), "log_probabilities"),
    ],
    ids=range(7),
)
def test_outputs_agree_in_any_form_and_a_small_shift_does_not(expected, form):
    found = check(expected)
    assert (found.images, found.read_as) == (8, form)
    assert refusal(check, expected, PROBE.logits + np.array([0.05 * np.ptp(LOGITS), 0, 0])).code == "outputs_differ"


def test_a_confident_models_outputs_agree_in_low_precision():
    sure = 8 * PROBE.logits
    assert check(table(torch.tensor(sure[:20]).float().log_softmax(1).numpy()), sure).gap < 1e-3
    assert check(table(softmax(sure[:20], axis=1).astype(np.float16)), sure).gap < 1e-3


def test_one_logit_takes_its_own_probability_and_names_a_swap():
    one = PROBE.logits[:, :1]
    assert check(table(expit(one[:8]), ["p"]), one).read_as == "probabilities"
    assert check(table(expit(one[:8] * [1, -1]), ["plane", "other"]), one).read_as == "probabilities"
    assert "other class" in refusal(check, table(expit(-one[:8]), ["p"]), one).detail


@pytest.mark.parametrize(
    ("expected", "cause"),
    [
        (table(expit(LOGITS)), "`model.task` set to `multi_label`"),
        (table(softmax(LOGITS, axis=1).round()), "too few digits"),
        (table(LOGITS[:, :2], CLASSES[:2]), "one column per class"),
        (table(LOGITS, ["car", "plane", "dog"]), "one column per class"),
        (table(np.where(np.eye(8, 3), np.nan, LOGITS), na_rep="nan"), "'nan' in row 2"),
        (table(LOGITS, images=list("abcdefgh")), "lacks 8 of 8"),
        (b"", "no column headed"),
    ],
    ids=range(7),
)
def test_a_failure_names_its_cause(expected, cause):
    assert cause in refusal(check, expected).detail


def test_the_order_that_is_named_fits():
    expected = table(LOGITS[:, [1, 2, 0]])
    assert "in the order 'cat', 'plane', 'car'" in refusal(check, expected).detail
    assert check(expected, class_names=["cat", "plane", "car"]).gap == 0


def test_no_preprocessing_is_named_for_another_models_outputs(tiny_checkpoint, scene_files):
    options = {"model": TINY_MODEL, "edits": [{"name": "flip", "kind": "flip"}]}
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files)}
    assert (
        "No common preprocessing"
        in refusal(run, options, expected=table(LOGITS[:1], images=list(scene_files)), **given).detail
    )
