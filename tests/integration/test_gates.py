"""Gates, through the store, against slow and obvious computations."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from tests.support.gating import CENTRED, NAMES, PROBE, gate, labels, rule
from tests.support.samples import CONCEPTS, cifar, finish, lines, parts, planted, problem, refusal, shared
from uace.stats.effect import effects


def test_each_expectation_on_a_planted_model(backend):
    job_id = finish(backend, {"methods": ["uace", "ycbm"]}, **parts(PROBE))
    expected = [
        (rule("important"), "pass"),
        (rule("positive"), "pass"),
        (rule("negative"), "fail"),
        (rule("negative", "car"), "pass"),
        (rule("important", "car", target="logit"), "fail"),
        (rule("important", "plane", "sky", tolerance=0.01), "inconclusive"),
        (rule("important", 0, "SKY"), "fail"),
        (rule("important", "*", "wing", target="logit"), "fail"),
        ({"class": "cat", "group": ["wing", "wheel"], "expect": "negative", "tolerance": 0.4}, "pass"),
        (rule("important", controls=["wing"]), "inconclusive"),
        (rule("in_top", top=1), "pass"),
        (rule("in_top", "car", top=1, method="ycbm"), "fail"),
        ({"expect": "faithful", "min_r2": 0.6, "min_agreement": 0.6}, "pass"),
        ({"expect": "faithful", "class": "*", "min_r2": 0.99}, "fail"),
    ]
    answer = gate(backend, job_id, *(given for given, _ in expected))
    assert [result.verdict for result in answer.rules] == [verdict for _, verdict in expected]
    assert answer.verdict == "fail"
    assert answer.rules[7].counts == {"pass": 1, "fail": 2, "inconclusive": 0}
    assert gate(backend, job_id, expected[0][0], expected[5][0]).verdict == "inconclusive"
    assert gate(backend, job_id, expected[0][0], expected[3][0]).verdict == "pass"


def test_the_interval_is_the_reports_widened_for_the_number_of_checks(backend):
    job_id = finish(backend, {}, **parts(PROBE))
    slopes = effects(PROBE.similarities, CENTRED)
    for others, intervals in (([], 1), ([rule("important", "*", "fur"), rule("in_top", top=3)], 4)):
        answer = gate(backend, job_id, rule("important"), *others)
        effect, margin = stats.pearsonr(PROBE.similarities[:, 0], CENTRED[:, 0])[0], np.sqrt(slopes.variance[0, 0])
        margin *= stats.t.isf(0.025 / intervals, slopes.freedom[0])
        assert answer.intervals == intervals
        assert answer.rules[0].checks[0].effect_interval == pytest.approx((effect - margin, effect + margin), abs=1e-6)


def test_a_pass_needs_the_concept_to_be_there_and_to_be_seen(backend):
    sky, rng = PROBE.similarities[:, 3], np.random.default_rng(0)
    order = [NAMES[row] for row in np.argsort(-sky)]
    marks = labels(sky=(sky > np.median(sky)) * 1, road=[0] * 600, whisker=[1] * 19 + [0] * 581)
    job_id = finish(backend, {}, **parts(PROBE, images=NAMES), annotations=marks)
    same = partial(rule, "unchanged", "*", measure="effect", baseline=job_id)
    cases = [
        (same("sky"), "pass", "within"),
        (same("fur"), "inconclusive", "nothing shows"),
        (same("road"), "inconclusive", "0 images have"),
        (same("whisker"), "inconclusive", "19 images have"),
        ({"group": ["sky", "road"], "expect": "important", "tolerance": 0}, "inconclusive", "0 images have"),
        ({"group": ["wing", "road"], "class": 0, "expect": "important"}, "inconclusive", "0 images have"),
    ]
    answer = gate(backend, job_id, *(case[0] for case in cases))
    assert answer.rules[0].measured_on == "annotations"

    unlabelled, shuffled = finish(backend, {}, **parts(PROBE, images=NAMES)), rng.permutation(NAMES).tolist()
    named = [
        (same("sky", present=order[:20], absent=order[-20:]), "pass", "within"),
        (same("sky", present=order[:19] * 2, absent=order[-20:]), "inconclusive", "19 images"),
        (same("sky", present=shuffled[:20], absent=shuffled[20:40]), "inconclusive", "AUC"),
    ]
    results = answer.rules + gate(backend, unlabelled, *(case[0] for case in named)).rules
    for (_, verdict, words), result in zip(cases + named, results, strict=True):
        assert (result.verdict, words in result.reason) == (verdict, True), result.reason
    for images, code in ((["1.jpeg"], "unknown_image"), (["2.jpg"], "invalid_rules")):
        assert refusal(gate, backend, unlabelled, rule("important", present=images, absent=["2.jpg"])).code == code


def test_a_rare_concept_that_moves_the_logit_does_not_pass_on_its_small_correlation(backend):
    probe, names = planted(n=5000), [f"{row}.jpg" for row in range(5000)]
    marked = np.arange(5000) < 25
    csv = lines(["image,sky", *(f"{name},{mark:d}" for name, mark in zip(names, marked, strict=True))])
    logits = probe.logits + np.outer(marked, [8, 0, 0])
    job_id = finish(backend, {}, **parts(probe, logits=logits, images=names), annotations=csv)
    before = finish(backend, {}, **parts(probe, images=names), annotations=csv)
    (result,) = gate(backend, job_id, rule("unchanged", concept="*", measure="effect", baseline=before)).rules
    assert (result.verdict, result.checks[0].concept, "if half of" in result.reason) == ("inconclusive", "sky", True)


def test_few_images_ties_and_unexplained_classes_never_pass(backend):
    few = finish(backend, {}, **parts(planted(n=39)))
    lax = rule("in_top", top=6)
    assert {r.verdict for r in gate(backend, few, lax, rule("positive", tolerance=0)).rules} == {"inconclusive"}
    options = {"methods": ["ycbm", "uace"], "method_options": {"ycbm": {"alpha": 0.02}}}
    job_id = finish(backend, options, **parts(PROBE, logits=PROBE.logits * [1, 1, 0]))
    rules = [
        rule("in_top", concept="whisker", top=3),
        rule("in_top", "cat", top=1, method="uace"),
        rule("important", "cat", target="logit"),
        {"expect": "faithful", "class": "cat", "min_r2": 0},
    ]
    assert [result.verdict for result in gate(backend, job_id, *rules).rules] == ["inconclusive"] * 4


def test_a_one_logit_model_is_judged_on_its_logit(backend):
    job_id = finish(backend, {}, **parts(planted(n=200, classes=1)))
    (result,) = gate(backend, job_id, rule("positive", 0)).rules
    assert (result.verdict, result.target) == ("pass", "logit")
    assert refusal(gate, backend, job_id, rule("positive", 0, target="centred_logit")).code == "invalid_parameter"


def test_horse_matters_to_horses_though_its_weight_is_one_of_730(backend):
    concepts = shared("cifar10-clip/concepts.txt").read_bytes()
    job_id = finish(backend, {}, activations=shared("cifar10-clip/activations.npz").read_bytes(), concepts=concepts)
    answer = gate(backend, job_id, rule("negative", "horse", "horse"), rule("positive", "horse", "horse"))
    assert [result.verdict for result in answer.rules] == ["fail", "pass"]
    probe, column = cifar(), concepts.decode().splitlines().index("horse")
    expected = stats.pearsonr(probe.similarities[:, column], probe.logits[:, 7] - probe.logits.mean(axis=1))[0]
    assert answer.rules[0].checks[0].effect == pytest.approx(expected, abs=1e-6)


def test_rules_at_submission_give_the_job_a_verdict(production):
    rules = [rule("important"), rule("important", "*", "sky", present=["nowhere.jpg"], absent=["row 1"])]
    report = production.report(production.submit({"gates": {"rules": rules}}, **parts(PROBE)))
    assert [result["verdict"] for result in report["gate"]["rules"]] == ["pass", "inconclusive"]
    assert "nowhere.jpg" in report["gate"]["rules"][1]["reason"]
    job = production.job(report["id"])
    assert job["verdict"] == report["gate"]["verdict"] == "inconclusive"
    again = production.http.post(job["links"]["gate"], json={"rules": [rules[0], rule("negative")]}).json()
    assert (again["verdict"], production.job(job["id"])["verdict"]) == ("fail", "inconclusive")


@pytest.mark.parametrize(
    ("given", "code", "words"),
    [
        (rule("important", "plain"), "unknown_class", "Nearest: 'plane'"),
        (rule("important", concept="wings"), "unknown_concept", "Nearest: 'wing'"),
        (rule("important", controls=["whel"]), "unknown_concept", "Nearest: 'wheel'"),
        (rule("in_top", top=1, method="ycbm"), "unknown_method", "ycbm"),
        (rule("unchanged", baseline="nothing"), "unknown_baseline", "does not exist"),
        (rule("not_important"), "invalid_", "Use `not_relied_on`"),
        (rule("not_in_top", top=3), "invalid_", "Use `not_relied_on`"),
        (rule("not_detected", method="skit"), "invalid_", "Use `not_relied_on`"),
        (rule("not_relied_on", assume_present=True), "invalid_", "Send `annotations`"),
        (rule("in_top"), "invalid_", "needs `top`"),
        (rule("important", top=3), "invalid_", "does not take `top`"),
        (rule("important", tolerence=0.1), "invalid_", "Unknown key"),
        (rule("important", present=["a.jpg"]), "invalid_", "both"),
        (rule("important", group=CONCEPTS), "invalid_", "not both"),
    ],
)
def test_a_bad_rule_is_refused_at_submission_and_afterwards(production, given, code, words):
    job = production.wait(production.submit(**parts()))
    for response in (
        production.post({"gates": [given]}, **parts()),
        production.http.post(job["links"]["gate"], json={"rules": [given]}),
    ):
        refused = problem(response, 422)
        assert refused["code"].startswith(code)
        assert words in refused["detail"]
