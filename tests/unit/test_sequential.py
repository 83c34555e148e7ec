import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.stats import binomtest
from torchvision.transforms import ToTensor

import uace
from tests.support import audits
from tests.support.samples import encoded, lines, npz, refusal, run, warning_codes, zipped
from uace.audit.search import search
from uace.results.finished import JobInMemory
from uace.stats.looks import looks

PROBE = audits.probe(700)
NAMES = PROBE.names.tolist()
DATASET = zipped({name: encoded(image) for name, image in PROBE.images.items()})
ACCURATE = {"expect": "accurate", "min_accuracy": 0.8}


def job(right, labels=PROBE.labels, gates=(ACCURATE,), dataset=DATASET, **options):
    """A model that is right for exactly these images."""
    logits = np.eye(3)[np.where(right, labels, 1 - labels % 2)] + np.random.default_rng(0).random((700, 3)) / 2
    activations = npz(features=logits, logits=logits, images=NAMES, labels=labels)
    options = {"encoder": "demo", "gates": list(gates), "sequential": True} | options
    return run(options, activations=activations, dataset=dataset, concepts=lines(["watermark"]))


@pytest.mark.parametrize("images", [5, 299, 300, 700, 20_000, 10**6])
def test_the_looks_end_with_all_images_and_spend_the_error_rate_once(images):
    planned = looks(images)
    assert sum(look.error_share for look in planned) == pytest.approx(1)
    assert [look.images for look in planned] == [*(200 * 2**at for at in range(len(planned) - 1)), images]


@pytest.mark.parametrize(
    ("one_in", "verdict", "images"), [(50, "pass", 200), (2, "fail", 200), (5, "inconclusive", 700)]
)
def test_a_job_stops_when_it_is_decided_with_an_interval_that_allows_for_that(one_in, verdict, images):
    results = job(np.arange(700) % one_in > 0)
    assert (results.gate.verdict, results.provenance.images.used) == (verdict, images)
    assert results.provenance.cache["image_embeddings"].misses == images
    assert ("stopped_early" in warning_codes(results)) == (images < 700)
    (check,) = results.gate.rules[0].checks
    exact = binomtest(round(check.accuracy * images), images).proportion_ci(1 - (0.0125 if images < 700 else 0.025))
    assert check.accuracy_interval == pytest.approx(tuple(exact))


def test_the_sample_is_the_seeds_and_not_the_first_names():
    taken = [bytes(job(np.full(700, True), seed=seed).measurements["images", 0]).decode() for seed in (0, 0, 1)]
    assert taken[0] == taken[1] != taken[2]
    assert 80 < taken[0].count("red/") < 120


def test_a_pass_waits_for_a_rare_class():
    labels = np.where(np.arange(700) < 24, 2, PROBE.labels)
    assert job(np.full(700, True), labels).provenance.images.used == 700
    assert job(np.full(700, False), labels).provenance.images.used == 200


def test_a_pass_waits_for_all_images_once_one_is_unreadable():
    """The first sample has 1% of a class unreadable, and the whole set 6%. Files of unlike sizes are drawn by name."""
    files = {name: encoded(PROBE.images[name]).ljust(20_000 + at) for at, name in enumerate(NAMES)}
    sample = json.loads(bytes(job(np.full(700, True), dataset=zipped(files)).measurements["images", 0]))
    of_a_class = [name for name in NAMES if name.startswith("red/")]
    broken = [next(name for name in of_a_class if name in sample)]
    broken += [name for name in of_a_class if name not in sample][:20]
    gate = job(np.full(700, True), dataset=zipped(files | {name: bytes(len(files[name])) for name in broken})).gate
    assert (gate.verdict, [doubt.code for doubt in gate.doubts]) == ("inconclusive", ["class_unreadable"])


def test_a_sample_does_not_pass_for_independent_where_the_other_frames_would_join_it():
    """Ten videos, in which a frame is a near-duplicate only of the frames next to it."""
    frames = [
        Image.fromarray(np.uint8(np.clip(128 + 40 * frame / frame.std(), 0, 255)))
        for seed in range(10)
        for frame in gaussian_filter(np.random.default_rng(seed).normal(size=(70, 64, 64)), (6, 1.2, 1.2))
    ]
    results = job(np.full(700, True), dataset=zipped(dict(zip(NAMES, map(encoded, frames), strict=True))))
    assert (results.provenance.images.used, results.gate.verdict) == (700, "inconclusive")
    assert results.provenance.images.independent < 40


def test_an_edit_runs_on_the_sample_and_a_later_gate_allows_for_the_stop():
    rule = {"expect": "not_relied_on", "concept": "mirrored"}
    given = {"model": audits.model(), "transform": ToTensor(), "class_names": audits.CLASSES, "progress": False}
    given["edits"] = [{"name": "grey", "kind": "grey"}, {"name": "mirrored", "kind": "flip"}]
    stopped = uace.explain(dataset=PROBE.images, options={"gates": [rule], "sequential": True}, **given)
    assert (stopped.report.gate.verdict, stopped.report.edits[0].images) == ("pass", 200)
    later = stopped.gate([ACCURATE]).rules[0].checks[0]
    assert later.accuracy_interval == pytest.approx(
        tuple(binomtest(round(200 * later.accuracy), 200).proportion_ci(0.9875))
    )


def test_an_audit_that_could_have_stopped_elsewhere_asks_more_of_a_finding(monkeypatch):
    logits = audits.logits(audits.model(watermark=0.3), PROBE.images.values())
    logits += np.random.default_rng(0).normal(0, 0.3, logits.shape)
    activations = npz(features=logits, logits=logits, images=NAMES, labels=PROBE.labels)
    options = {"encoder": "demo", "facets": audits.FACETS, "gates": [ACCURATE], "sequential": True}
    stopped = JobInMemory("id", run(options, activations=activations, dataset=DATASET), None)
    (found,), discovery = search(stopped)
    assert (found.concept, stopped.error_share) == ("watermark", 0.25)
    enough = found.p_value * discovery.tests / discovery.false_discovery_rate
    for share, findings in ((1.1 * enough, 1), (0.9 * enough, 0)):
        monkeypatch.setattr(JobInMemory, "error_share", share)
        listed, stricter = search(stopped)
        assert (len(listed), stricter.smallest_effect > discovery.smallest_effect) == (findings, True)


@pytest.mark.parametrize(
    ("gates", "cause"),
    [
        ([], "it has none"),
        ([ACCURATE, {"expect": "in_top", "concept": "watermark", "top": 1}], "'in_top' has none"),
        ([{"expect": "not_relied_on", "concept": "watermark", "present": NAMES[:1], "absent": NAMES[1:2]}], "may miss"),
    ],
)
def test_what_cannot_stop_early_is_refused(gates, cause):
    assert cause in refusal(job, np.full(700, True), gates=gates).detail


@pytest.mark.parametrize("level", [6, 1], ids=["the same bytes", "the same pixels"])
def test_an_image_with_copies_is_no_likelier_to_count(level):
    right = np.arange(700) % 10 < 7
    files = {name: encoded(image, compress_level=6) for name, image in PROBE.images.items()}
    rows = list(range(700))
    for row in np.flatnonzero(right).tolist() * 3:
        files[f"{len(rows)}.png"] = encoded(PROBE.images[NAMES[row]], compress_level=level) + b" " * (level == 1) * (
            len(rows) // 490
        )
        rows.append(row)
    logits = np.eye(2)[np.where(right, PROBE.labels, 1 - PROBE.labels)] + np.random.default_rng(0).random((700, 2)) / 2
    activations = npz(features=logits[rows], logits=logits[rows], images=list(files), labels=PROBE.labels[rows])
    options = {"encoder": "demo", "gates": [ACCURATE], "sequential": True}
    assert run(options, activations=activations, dataset=zipped(files), concepts=b"red").gate.verdict == "fail"


def test_a_sample_too_small_to_show_a_class_its_own_reliance_is_no_pass():
    rng = np.random.default_rng(0)
    labels, present = rng.choice(3, 700, p=[0.43, 0.43, 0.14]), rng.integers(2, size=700)
    logits = 4 * np.eye(3)[labels] + 0.25 * rng.normal(size=(700, 3))
    logits[:, 2] += (labels == 2) * (1.2 * rng.normal(size=700) + 1.6 * present)
    given = {"activations": npz(features=logits, logits=logits, images=NAMES, labels=labels), "dataset": DATASET}
    given["annotations"] = lines(["image,watermark", *map("{},{}".format, NAMES, present)])
    options = {"encoder": "demo", "gates": [{"expect": "not_relied_on", "concept": "watermark", "class": 2}]}
    for sequential in (False, True):
        (rule,) = run(options | {"sequential": sequential, "seed": 2}, concepts=b"watermark", **given).gate.rules
        assert (rule.verdict, "on the images of this class alone it is" in rule.reason) == ("inconclusive", True)
