"""Comparing two jobs."""

from functools import partial

import numpy as np
import pytest
import sqlalchemy as sa
from scipy import stats

from benchmarks.gates.decisions import alarms
from tests.support.gating import DRIFTED, NAMES, PROBE, gate, judged, labels
from tests.support.samples import CLASSES, CONCEPTS, cifar, finish, parts, planted, problem, refusal, run, work_of
from uace import Options
from uace.compare import changes
from uace.compare.comparison import compare
from uace.contract.report import EncoderUsed
from uace.pipelines.caller import Caller
from uace.pipelines.explanation import pipeline
from uace.results.finished import JobInMemory
from uace_service.store import jobs, listing
from uace_service.store.stored_job import StoredJob
from uace_service.submission import submit
from uace_workers import supervisor


def compared(backend, one, other, target=None):
    return compare(StoredJob(backend.db, "local", one), StoredJob(backend.db, "local", other), target, None)


def test_a_model_seldom_differs_from_itself_on_real_data():
    probe, rng = cifar(), np.random.default_rng(1)
    values, logits = probe.similarities, probe.logits - probe.logits.mean(axis=1, keepdims=True)
    halves = [np.split(rng.permutation(500), 2) for _ in range(100)]
    assert sum(alarms(*((values[h], logits[h]) for h in pair), shared=0) for pair in halves) <= 5
    assert not any(alarms(*((values[h], k * logits[h]) for k in (1, 2)), shared=250) for h, _ in halves)


def test_names_are_matched_whatever_their_order_and_the_differences_are_listed(backend, monkeypatch):
    before = finish(backend, {}, **parts(PROBE, images=NAMES))
    reordered = {
        "similarities": PROBE.similarities[::-1, :0:-1],
        "features": PROBE.features[::-1],
        "images": NAMES[::-1],
    }
    given = parts(PROBE, CONCEPTS[:0:-1], logits=DRIFTED[::-1, ::-1], class_names=CLASSES[::-1], **reordered)
    after = finish(backend, {"seed": 3, "name": "no input"}, **given)
    answer = compared(backend, after, before, "logit")
    (change,) = answer.changes
    assert (change.class_name, change.class_index, change.concept, change.direction) == ("plane", 2, "sky", "rose")
    assert change.effect == pytest.approx(stats.pearsonr(PROBE.similarities[:, 3], DRIFTED[:, 0])[0], abs=1e-6)
    assert (answer.paired_images, answer.intervals, [entry.total for entry in answer.classes]) == (600, 15, [0, 0, 1])
    assert answer.classes[2].drift > answer.classes[0].drift
    differences = {entry.what: (entry.this, entry.other) for entry in answer.differences}
    assert differences.keys() == {"inputs.activations", "inputs.concepts", "options.seed", "concepts"}
    assert differences["concepts"] == ([], ["wing"])

    monkeypatch.setattr(changes, "_NUMBERS_A_TILE", 1200)
    assert compared(backend, after, before, "logit").changes[0].change_interval == pytest.approx(change.change_interval)
    doubled = compared(backend, finish(backend, {}, **parts(PROBE, logits=2 * PROBE.logits, images=NAMES)), before)
    assert (doubled.total, doubled.drift) == (0, 0)
    assert refusal(compared, backend, finish(backend, {}, **parts(class_names=None)), before).code == "not_comparable"


def test_a_gate_against_a_baseline(backend):
    before, after = (finish(backend, {}, **parts(PROBE, logits=y, images=NAMES)) for y in (PROBE.logits, DRIFTED))
    by_road = [NAMES[row] for row in np.argsort(PROBE.similarities[:, 4])]
    unchanged = {"expect": "unchanged", "measure": "effect", "baseline": before}
    rules = [
        unchanged | {"concept": "*"},
        unchanged | {"concept": "*", "class": "car", "target": "logit"},
        unchanged | {"concept": "road"},
        unchanged | {"concept": "road", "present": by_road[-20:], "absent": by_road[:20]},
    ]
    answer = gate(backend, after, *rules)
    assert [result.verdict for result in answer.rules] == ["fail", "pass", "inconclusive", "pass"]
    assert (answer.intervals, sum(answer.rules[0].counts.values())) == (18 + 6 + 3 + 3, 18)
    assert (answer.rules[0].checks[0].class_name, answer.rules[0].checks[0].concept) == ("plane", "sky")
    shorter = finish(backend, {}, **parts(planted(n=600, k=5), CONCEPTS[:5]))
    assert refusal(gate, backend, after, rules[0] | {"baseline": shorter}).code == "not_comparable"


def test_both_jobs_must_be_yours_and_have_succeeded(production):
    done = production.wait(production.submit(**parts()))["id"]
    failed = production.wait(production.submit(**parts(similarities=np.full((120, 6), 30.0))))["id"]
    foreign = finish(production.backend, {}, owner="another", **parts())
    assert production.http.get(f"/explanations/{done}/compare/{done}").json()["total"] == 0
    for other, status in ((failed, 409), (foreign, 404)):
        problem(production.http.get(f"/explanations/{done}/compare/{other}"), status)
    rule = {"expect": "unchanged", "concept": "*", "baseline": foreign}
    assert problem(production.http.post(f"/explanations/{done}/gate", json={"rules": [rule]}), 422)["part"] == "rules"


def test_annotations_are_never_compared_with_similarities(backend):
    marks = labels(**{name: (PROBE.similarities[:, at] > 0.2) * 1 for at, name in enumerate(CONCEPTS)})
    given = parts(PROBE, images=NAMES)
    annotated = finish(backend, {"concept_source": "annotations"}, **given, annotations=marks)
    assert refusal(compared, backend, annotated, finish(backend, {}, **given)).code == "not_comparable"
    assert compared(backend, annotated, finish(backend, {}, **given, annotations=marks)).total == 0


def test_an_outage_while_a_baseline_is_read_queues_the_job_again_rather_than_decide_it(backend, tmp_path):
    unreachable = sa.create_engine(f"sqlite:///{tmp_path}/no/such/folder/uace.db")
    baseline = finish(backend, {}, **parts(PROBE))
    options = Options.parse({"gates": [{"concept": "*", "expect": "unchanged", "baseline": baseline}]})
    files, work = work_of(options.model_dump(exclude_unset=True), **parts(PROBE))
    error = refusal(
        pipeline.run, files, work, Caller(open_baseline=partial(StoredJob.as_baseline, unreachable, "local"))
    )
    assert error.code == "database_unavailable"

    job = submit(backend, "local", "explanation", files, options, None, {})
    supervisor._record(backend, jobs.claim(backend.db, job.id, backend.settings), error)
    assert listing.get(backend.db, "local", job.id).status == "queued"


def test_jobs_with_different_encoders_do_not_look_like_a_change_in_the_model():
    def job(weights, similarities, prompt="{}", **more):
        results = run({"prompt": prompt}, **parts(PROBE, similarities=similarities, images=NAMES), **more)
        results.provenance.encoder = EncoderUsed(name="any", weights_sha256=weights)
        return JobInMemory("job", results, lambda _: first)

    marks = labels(sky=(PROBE.similarities[:, 3] > 0.2) * 1)
    first, others = job("a", PROBE.similarities, annotations=marks), PROBE.similarities[:, ::-1]
    assert compare(job("a", others), first, None, None).total > 0
    for other in (job("b", others), job("a", others, "a photo of {}")):
        assert refusal(compare, other, first, None, None).code == "not_comparable"
    annotated = job("b", others, annotations=marks)
    answer = compare(annotated, first, None, None)
    assert (answer.total, answer.intervals, answer.drift, "encoders" in answer.not_compared) == (0, 3, None, True)
    rule = {"expect": "unchanged", "measure": "effect", "baseline": "first"}
    assert judged(annotated, rule | {"concept": "sky"}).verdict == "pass"
    assert "encoders" in refusal(judged, annotated, rule | {"concept": "*"}).detail
