"""Rules within class, on planted models whose probe set is confounded."""

import numpy as np
import pytest
from scipy import stats

from tests.support.gating import confounded, in_memory, judged, rule
from tests.support.samples import lines, npz, parts, refusal, run
from uace import Rule
from uace.compare.comparison import compare
from uace.gates.gates import judge

QUICK = {"methods": ["bayes"]}
HONEST, CHEAT = confounded(0), confounded(3)
SKY = rule("not_relied_on", "*", "sky")


def job_of(case, *, annotated=True, baseline=None):
    return in_memory(QUICK, baseline, **case.parts, **({"annotations": case.marks} if annotated else {}))


def named(case, chosen=True):
    present, absent = (case.names[chosen & (case.sky == has)][:20].tolist() for has in (True, False))
    return {"present": present, "absent": absent}


def slope(case):
    centred = case.logits - case.logits.mean(axis=1, keepdims=True)
    design = np.column_stack([stats.zscore(case.sky * 1.0), np.eye(3)[case.labels]])
    return np.linalg.lstsq(design, stats.zscore(centred[:, 0]))[0][0]


def test_the_honest_model_passes_where_the_correlation_fails_it():
    honest, cheat = job_of(HONEST), job_of(CHEAT)
    assert [judged(job, SKY).verdict for job in (honest, cheat)] == ["pass", "fail"]
    assert [judged(job, rule("relied_on", "plane", "sky")).verdict for job in (honest, cheat)] == ["fail", "pass"]
    found = judged(cheat, SKY)
    assert (found.basis, found.measured_on, found.checks[0].class_name) == ("within_class", "annotations", "plane")
    assert found.checks[0].effect == pytest.approx(slope(CHEAT), abs=1e-6)

    assert [judged(job, rule("important", "plane", "sky")).verdict for job in (honest, cheat)] == ["pass", "pass"]


def test_unchanged_measures_reliance_unless_told_otherwise():
    """The sky comes with planes, so it correlates with their logit nearly as much for an honest model."""
    cheat, same = job_of(CHEAT, baseline=job_of(HONEST)), rule("unchanged", "plane", "sky", baseline="b")
    found = judged(cheat, same)
    assert (found.verdict, found.basis, found.rule["measure"]) == ("fail", "within_class", "reliance")
    assert abs(judged(cheat, same | {"measure": "effect"}).checks[0].change) < abs(found.checks[0].change)


def test_every_method_reports_reliance_on_annotations_where_there_are_any():
    options = {"methods": ["uace", "ycbm"], "target": "centred_logit", "classes": ["plane"]}
    for entry in run(options, **CHEAT.parts, annotations=CHEAT.marks).classes:
        assert entry.columns["reliance"][3] == pytest.approx(slope(CHEAT))
    wing, *_, sky, _, _ = run(options, **CHEAT.parts).classes[0].columns["reliance"]
    assert sky < slope(CHEAT) - 0.01
    assert np.isnan(wing), "all planes have it, and nothing else does"


@pytest.mark.parametrize("reliance", [0, 3])
def test_a_concept_that_never_varies_within_a_class_never_passes(reliance):
    case = confounded(reliance, together=1)
    everything = {"present": case.names[case.sky].tolist(), "absent": case.names[~case.sky].tolist()}
    for annotated in (True, False):
        job = job_of(case, annotated=annotated, baseline=job_of(case, annotated=annotated))
        for evidence in ({}, named(case), everything):
            for expect in ("not_relied_on", "relied_on"):
                assert judged(job, rule(expect, "*", "sky", tolerance=1, **evidence)).verdict == "inconclusive"
        for concept in ("sky", "*"):
            same = rule("unchanged", "*", concept, baseline="other", measure="reliance", tolerance=1)
            assert judged(job, same).verdict == "inconclusive"
    assert "of 'plane' without 'sky'" in judged(job_of(case), SKY).reason
    assert "few_contrasts" in [warning.code for warning in job_of(case).summary.warnings]


def test_an_encoders_mistakes_are_not_taken_for_variation_within_class():
    case = confounded(3, together=1)
    noisy = case.sky[:, None] + 0.35 * np.random.default_rng(1).normal(size=(600, 6))
    job = job_of(confounded(3, together=1, similarities=0.05 * noisy), annotated=False)
    result = judged(job, SKY | named(case))
    assert abs(result.checks[0].effect) < 0.1
    assert (result.verdict, "are exceptions in their class" in result.reason) == ("inconclusive", True)


def test_similarities_pass_only_with_named_images():
    honest, cheat = job_of(HONEST, annotated=False), job_of(CHEAT, annotated=False)
    for evidence, verdict in (
        ({}, "inconclusive"),
        (named(HONEST), "pass"),
    ):
        assert judged(honest, SKY | evidence).verdict == verdict
        assert judged(cheat, SKY | evidence).verdict == "fail"
    assert judged(cheat, SKY).checks[0].effect == pytest.approx(slope(CHEAT), abs=0.01)
    assert judged(cheat, rule("relied_on", "plane", "sky")).verdict == "inconclusive"
    assert judged(honest, rule("relied_on", "plane", "sky")).verdict == "inconclusive"
    assert judged(honest, SKY | named(HONEST, HONEST.sky == (HONEST.labels == 0))).verdict == "inconclusive"


def test_a_word_that_only_echoes_the_logit_does_not_fail_a_model():
    echo = HONEST.logits[:, [0]] - 4 * (HONEST.labels[:, None] == 0) + np.zeros(6)
    result = judged(job_of(confounded(0, similarities=0.02 * echo), annotated=False), SKY | {"tolerance": 0.1})
    assert result.checks[0].effect_interval[0] > 0.1
    assert result.verdict == "inconclusive"


def test_a_rare_concept_that_matters_does_not_pass():
    rare = (np.arange(600) < 72) & (HONEST.labels == 1)
    case = confounded(0, logits=HONEST.logits + np.outer(rare, [1.7, 0, 0]))
    marks = lines(["image,sky", *(f"{name},{int(has)}" for name, has in zip(case.names, rare, strict=True))])
    result = judged(in_memory(QUICK, **case.parts, annotations=marks), rule("not_relied_on", "plane", "sky"))
    assert result.checks[0].effect_interval[1] < 0.2
    assert (result.verdict, "half of the images" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(("own_share", "words"), [(0.85, "this class alone it is"), (1, "images of this class lack")])
def test_other_classes_do_not_hide_a_classs_own_need(own_share, words):
    """Ten classes, of which the first is recognised only with the sky."""
    rng, labels = np.random.default_rng(0), np.arange(1000) % 10
    sky = rng.random(1000) < np.where(labels == 0, own_share, 0.5)
    logits = 4 * np.eye(10)[labels] + rng.normal(size=(1000, 10))
    names = [f"{row}.jpg" for row in range(1000)]
    marks = lines(["image,sky", *(f"{name},{int(has)}" for name, has in zip(names, sky, strict=True))])

    def job(need, baseline=None):
        arrays = logits - need * np.outer((labels == 0) & ~sky, np.eye(10)[0])
        given = npz(features=arrays, logits=arrays, labels=labels, images=names)
        return in_memory(QUICK, baseline, activations=given, concepts=b"sky", annotations=marks)

    for given in (rule("not_relied_on", 0, "sky"), rule("unchanged", 0, "sky", baseline="b", measure="reliance")):
        result = judged(job(4, job(0)), given)
        assert (result.verdict, "entirely within" in result.reason, words in result.reason) == (
            "inconclusive",
            True,
            True,
        )
        assert judged(job(4, job(0)), given | {"class": 1}).verdict == "pass"


def test_a_change_on_named_images_is_judged_on_the_tag():
    cheat = job_of(CHEAT, annotated=False, baseline=job_of(HONEST, annotated=False))
    (check,) = judged(cheat, rule("unchanged", "plane", "sky", baseline="b", measure="reliance", **named(CHEAT))).checks
    assert check.change == pytest.approx(slope(CHEAT) - slope(HONEST), abs=0.01)


def test_the_images_that_are_asked_for_settle_the_rule():
    case = confounded(0, n=150)
    (check,) = judged(job_of(case), rule("not_relied_on", "plane", "sky", tolerance=0.1)).checks
    assert check.verdict == "inconclusive"
    assert f"about {check.more_images} more images" in check.reason
    assert "of 'plane' without 'sky'" in check.reason


def test_without_labels_the_rules_say_what_to_send():
    job = in_memory(QUICK, in_memory(QUICK, **parts()), **parts())
    unchanged = rule("unchanged", baseline="other", measure="reliance")
    for given in (SKY, rule("relied_on"), {"expect": "accurate", "min_accuracy": 0}, unchanged):
        result = judged(job, given)
        assert (result.verdict, result.basis, "Send `labels`" in result.reason) == ("inconclusive", None, True)
    assert refusal(judged, job, rule("not_relied_on", concept="skye")).code == "unknown_concept"


def test_accuracy_overall_by_class_and_in_the_worst_group():
    case = confounded(4)
    job, right = job_of(case), case.logits.argmax(axis=1) == case.labels
    (whole,) = judged(job, {"expect": "accurate", "min_accuracy": 0.85}).checks
    assert (whole.verdict, whole.accuracy) == ("pass", right.mean())
    assert judged(job, {"expect": "accurate", "min_accuracy": 0.8, "class": "*"}).counts["pass"] == 3

    groups = judged(job, {"expect": "accurate", "min_accuracy": 0.8, "concept": "sky"})
    assert (groups.verdict, len(groups.checks)) == ("fail", 6)
    for check in groups.checks:
        own = right[(case.labels == check.class_index) & (case.sky == check.has_concept)]
        interval = stats.binomtest(int(own.sum()), len(own)).proportion_ci(1 - 0.05 / 6)
        assert (check.accuracy, *check.accuracy_interval) == pytest.approx((own.mean(), *interval))
    assert groups.checks[0].has_concept

    lenient = {"expect": "accurate", "min_accuracy": 0.05, "concept": "sky"}
    assert judged(job, lenient).verdict == "pass"
    assert judged(job_of(case, annotated=False), lenient | named(case)).verdict == "inconclusive"
    empty = judged(job_of(confounded(0, together=1)), lenient | {"min_accuracy": 0.8}).checks[0]
    assert (empty.verdict, empty.more_images) == ("inconclusive", pytest.approx(np.log(0.05 / 12) / np.log(0.8), abs=2))


def test_a_comparison_leads_with_what_the_model_does():
    case = confounded(4)
    honest = job_of(HONEST)
    cheat = job_of(case, baseline=honest)
    found = compare(cheat, honest, None, 3)
    right = [np.mean(c.logits.argmax(axis=1) == c.labels) for c in (case, HONEST)]
    assert (found.accuracy.accuracy, found.accuracy.other_accuracy) == tuple(right)
    assert found.accuracy.change_interval[1] < 0
    assert "plane" not in [entry.class_name for entry in found.class_accuracies]
    first = found.reliance_changes[0]
    assert (first.class_name, first.concept, first.basis, first.small) == ("plane", "sky", "within_class", False)
    assert first.change == pytest.approx(slope(case) - slope(HONEST), abs=1e-6)

    p, q = (np.exp(c.logits) / np.exp(c.logits).sum(axis=1, keepdims=True) for c in (case, HONEST))
    distance = np.abs(p - q).sum(axis=1) / 2
    assert [entry.image for entry in found.images] == case.names[np.argsort(-distance)[:3]].tolist()
    assert found.images[0].distance == pytest.approx(distance.max(), abs=1e-6)

    assert judged(
        job_of(HONEST, baseline=honest), rule("unchanged", "*", "*", baseline="b", measure="reliance")
    ).counts == {
        "pass": 6,
        "fail": 0,
        "inconclusive": 12,
    }, "only the two annotated concepts pass"
    for concept, verdict in (("sky", "fail"), ("*", "fail"), ("fur", "pass")):
        assert judged(cheat, rule("unchanged", "*", concept, baseline="b", measure="reliance")).verdict == verdict
    same = compare(honest, honest, None, None)
    assert (same.reliance_changes, same.class_accuracies, same.images, same.accuracy.change) == ([], [], [], 0)


def test_collinear_controls_are_named():
    seen = np.random.default_rng(0).normal(size=(600, 6))
    seen[:, 4] = seen[:, 3] + 1e-3 * seen[:, 5]
    job = job_of(confounded(0, similarities=0.02 * seen), annotated=False)
    assert "mainly 'road'" in judged(job, rule("important", concept="sky", controls=["fur", "road"])).reason
    assert "mainly" not in judged(job, rule("important", concept="sky", controls=["fur"], tolerance=0.01)).reason


@pytest.mark.parametrize(
    "given",
    [
        {"expect": "accurate"},
        {"expect": "accurate", "min_accuracy": 90},
        {"expect": "accurate", "min_accuracy": 0.9, "present": ["a"], "absent": ["b"]},
        {"expect": "not_relied_on", "group": ["a"]},
        {"expect": "important", "concept": "a", "measure": "reliance"},
    ],
)
def test_a_rule_with_the_wrong_keys_is_refused(given):
    with pytest.raises(ValueError, match=r"needs|take|less than|name one"):
        Rule.model_validate(given)


def test_a_gate_opens_each_baseline_once():
    job, same, other = (in_memory(**world.parts, annotations=world.marks) for world in map(confounded, (0, 0, 3)))
    baselines, opened = {"same": same, "other": other}, []
    job = job.with_baselines(lambda name: opened.append(name) or baselines[name])
    rules = [
        Rule(expect="unchanged", concept="sky", baseline=name, measure=measure, tolerance=0.05)
        for measure in ("reliance", "effect")
        for name in baselines
    ]
    assert [rule.verdict for rule in judge(job, rules).rules] == ["pass", "fail", "pass", "fail"]
    assert opened == ["same", "other"]
