"""A multi-label model: each logit is judged alone, as a model with that one logit would be."""

import io
import json

import numpy as np
import pandas
import pytest
import torch
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from torchvision.transforms import ToTensor

import uace
from tests.support import attributing, audits
from tests.support.samples import CLASSES, CONCEPTS, TINY_MODEL, parts, planted, refusal, run, zipped
from uace.compare import comparison
from uace.contract.rules import Rule
from uace.gates import gates
from uace.report.npz import MeasurementsFile
from uace.results.finished import JobInMemory

PROBE, IMAGES, TASK = planted(300), [f"{row}.png" for row in range(300)], {"model": {"task": "multi_label"}}
HAS = PROBE.logits + np.random.default_rng(0).normal(size=(300, 3)) > 0
FRAME = pandas.DataFrame(HAS, pandas.Index(IMAGES, name="image"), CLASSES)
MARKS = pandas.DataFrame(PROBE.similarities > 0.2, FRAME.index, CONCEPTS)
LISTS = [[name for name, has in zip(CLASSES, row, strict=True) if has] for row in HAS]


def finished(logits=PROBE.logits, options=TASK, labels=None, **more):
    given = parts(PROBE, images=IMAGES, logits=logits, labels=None if labels else HAS)
    given |= {"annotations": MARKS.to_csv().encode()} | ({"labels": labels.encode()} if labels else {})
    return JobInMemory("", run(options | {"methods": ["bayes"]} | more, **given), None)


@pytest.fixture(scope="module")
def job():
    return finished()


def test_performance_is_scikit_learns(job):
    found, decided = job.summary.performance, PROBE.logits > 0
    assert found.accuracy == metrics.accuracy_score(HAS, decided)
    assert [entry.accuracy for entry in found.classes] == metrics.recall_score(HAS, decided, average=None).tolist()
    (_, false_alarms), (misses, _) = metrics.multilabel_confusion_matrix(HAS, decided)[1]
    counted = {(entry.label, entry.predicted): entry.images for entry in found.confusions}
    assert (counted["not car", "car"], counted["car", "not car"]) == (false_alarms, misses)
    assert list(job.summary.predicted.values()) == decided.sum(axis=0).tolist()
    saved = np.load(io.BytesIO(b"".join(MeasurementsFile(job))))
    assert np.array_equal(saved["labels"], FRAME.loc[saved["images"]])


@pytest.mark.parametrize(
    "labels",
    [
        FRAME.assign(label="plane").to_csv(),
        FRAME.reset_index().melt("image", var_name="label").to_csv(index=False),
        *(FRAME.assign(label=[sign.join(row) for row in LISTS])[["label"]].to_csv() for sign in ("|", ", ", " ")),
        FRAME.assign(label=LISTS)[["label"]].to_csv(),
        FRAME.assign(label=LISTS)[["label"]].explode("label").to_csv(),
        FRAME.assign(label=(1 * HAS).tolist())[["label"]].to_csv(),
        json.dumps(
            [{"image": name, "labels": np.flatnonzero(row).tolist()} for name, row in zip(IMAGES, HAS, strict=True)]
        ),
    ],
    ids=range(9),
)
def test_labels_may_be_columns_lists_or_rows(job, labels):
    assert finished(labels=labels).summary.performance.confusions == job.summary.performance.confusions


def test_reliance_is_on_the_logit_itself_within_sets_of_labels(job):
    (rule,) = gates.judge(
        job, [Rule.model_validate({"expect": "not_relied_on", "concept": "wing", "class": "plane"})]
    ).rules
    design = np.column_stack([stats.zscore(MARKS["wing"] * 1.0), np.eye(8)[HAS @ [1, 2, 4]]])
    assert rule.target == "logit"
    assert rule.checks[0].effect == pytest.approx(
        np.linalg.lstsq(design, stats.zscore(PROBE.logits[:, 0]))[0][0], abs=1e-5
    )


def test_a_model_that_always_says_yes_is_not_accurate():
    always = finished(PROBE.logits + np.array([0, 100, 0]))
    (rule,) = gates.judge(
        always, [Rule.model_validate({"expect": "accurate", "class": "car", "min_accuracy": 0.8})]
    ).rules
    assert sorted((check.accuracy, check.verdict) for check in rule.checks) == [(0, "fail"), (1, "pass")]


def test_a_shift_of_all_logits_is_a_change(job):
    found = comparison.compare(finished(PROBE.logits + 1), job, None, 1)
    assert found.images[0].distance == pytest.approx(np.max(expit(PROBE.logits + 1) - expit(PROBE.logits)), abs=1e-6)


@pytest.mark.parametrize("cell", ["[0, 0, 1, 0]", ""])
def test_labels_that_cannot_be_right_are_refused(cell):
    assert refusal(finished, labels=FRAME.assign(label=cell)[["label"]].to_csv()).code == "invalid_labels"


def test_what_needs_a_top_class_is_refused():
    assert "cannot be centred" in refusal(finished, target="centred_logit").detail
    assert "multi-label" in refusal(finished, repair={"concept": "wing"}).detail


def test_an_audit_finds_a_shortcut_that_all_classes_share():
    given, head = audits.probe(), torch.nn.Linear(3, 2, bias=False)
    head.weight.data = torch.tensor([[1.0, 0.8, 0], [-1, 0.8, 0]])
    model = torch.nn.Sequential(audits.Cues(), head)
    labels = {name: [audits.CLASSES[label]] for name, label in zip(given.names, given.labels, strict=True)}
    found = audits.audit(
        model,
        given.images,
        options=TASK | {"edits": [{"name": "blur", "kind": "blur"}], "discover": True},
        labels=labels,
    )
    finding = audits.first(found.report.findings, "reliance")
    assert (finding.concept, {finding.class_name, *finding.other_classes}) == ("watermark", set(audits.CLASSES))
    assert "not red" in found._repr_html_()


def test_an_edit_is_measured_on_each_logit_and_flips_any_decision():
    given, model = audits.probe(40), audits.model(watermark=0.8)
    model[1].weight.data[1] = torch.tensor([0.3, 1, 0])
    options = TASK | {"edits": [{"name": "flip", "kind": "flip"}]}
    (edit,) = uace.explain(
        model=model, transform=ToTensor(), dataset=given.images, options=options, progress=False
    ).report.edits
    before = audits.logits(model, given.images.values())
    after = audits.logits(model, [image.transpose(0) for image in given.images.values()])
    assert edit.flip_rate == np.mean(((before > 0) != (after > 0)).any(axis=1))
    effects = (after - before).mean(axis=0) / (2 * before.std(axis=0))
    assert [entry.effect for entry in sorted(edit.classes, key=lambda entry: entry.index)] == pytest.approx(
        effects, abs=1e-4
    )


def test_an_attribution_explains_the_sigmoid(tiny_checkpoint, some_scenes):
    given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 1))}
    options = {"model": TINY_MODEL | TASK["model"], "classes": [2]}
    logit, probability = (
        attributing.run(options | {"target": target}, **given).images[0].classes[0]
        for target in ("logit", "probability")
    )
    assert probability.output == pytest.approx(expit(logit.output))


def test_two_logits_get_two_intervals_unless_they_mirror_each_other():
    def gate(options, labels):
        given = parts(PROBE, images=IMAGES, logits=PROBE.logits[:, :2], class_names=CLASSES[:2], labels=labels)
        job = JobInMemory("", run(options, **given, annotations=MARKS.to_csv().encode()), None)
        rules = ({"concept": "sky", "expect": "not_relied_on", "class": name} for name in ("*", "plane"))
        return [gates.judge(job, [Rule.model_validate(rule)]) for rule in rules]

    assert [answer.intervals for answer in gate({}, PROBE.logits[:, :2].argmax(axis=1))] == [1, 1]
    both, one = gate(TASK, HAS[:, :2])
    assert (both.intervals, one.intervals) == (2, 1)
    plane = next(check for check in both.rules[0].checks if check.class_name == "plane")
    assert np.ptp(plane.effect_interval) > 1.1 * np.ptp(one.rules[0].checks[0].effect_interval)
