"""Jobs whose images are not independent: what forms a cluster, and that everything then counts clusters."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.clusters import copies
from tests.support.gating import confounded, in_memory, judged, rule
from tests.support.samples import CONCEPTS, TINY_MODEL, encoded, lines, parts, refusal, run, work_of, zipped
from uace.demo import scenes
from uace.methods.base import Probe
from uace.pipelines.explanation.performance import misreading_warnings, performance
from uace.pipelines.explanation.samples import sample_evenly
from uace.report.npz import MeasurementsFile
from uace.stats import near_duplicates
from uace.stats.clusters import Clusters

CASE = confounded(0, n=120, together=0.5)
ARRAYS = dict(np.load(io.BytesIO(CASE.parts["activations"])))
MARKS = CASE.marks.decode().splitlines()


def repeated(times, name, originals=120):
    """The parts of a job with each image so many times, in rows that differ only by rounding."""
    rows = np.repeat(np.arange(originals), times)
    names = [name.format(row=row, copy=at) for at, row in enumerate(rows)]
    features = ARRAYS["features"][rows] + 1e-9 * np.random.default_rng(0).normal(size=(len(rows), 9))
    probe = Probe(features, ARRAYS["logits"][rows], ARRAYS["similarities"][rows])
    marks = (f"{name},{MARKS[1 + row].partition(',')[2]}" for name, row in zip(names, rows, strict=True))
    labels = (f"{name},{CASE.labels[row]}, P{row}" for name, row in zip(names, rows, strict=True))
    return parts(probe, images=names) | {
        "annotations": lines([MARKS[0], *marks]),
        "labels": lines(["image,label,Patient ID", *labels]),
    }


def photograph(seed):
    """Noise with the spectrum of a photograph."""
    noise = np.random.default_rng(seed).normal(size=(3, 150, 200, 3))
    picture = sum(blur * gaussian_filter(layer, (blur, blur, 0)) for blur, layer in zip((2, 6, 16), noise, strict=True))
    return Image.fromarray(np.uint8(np.clip(128 + 40 * picture / picture.std(), 0, 255)))


@pytest.mark.parametrize(
    ("name", "options"), [("{copy}.jpg", {"cluster_by": "patient id"}), ("a/{row}_jpg.rf.{copy:032x}.jpg", {})]
)
def test_five_copies_of_each_image_give_the_numbers_of_the_originals(name, options):
    options = options | {"methods": ["uace", "ycbm", "skit"], "repair": {"concept": "sky"}}
    one, five = (in_memory(options, **repeated(times, name)) for times in (1, 5))
    assert (five.summary.provenance.images.used, five.summary.provenance.images.independent) == (600, 120)
    assert five.summary.performance.accuracy_interval == pytest.approx(one.summary.performance.accuracy_interval)
    assert five.summary.repair.gain_interval == pytest.approx(one.summary.repair.gain_interval, abs=0.1)
    for method in options["methods"]:
        for ours, theirs in zip(five.classes(method, [0, 1, 2]), one.classes(method, [0, 1, 2]), strict=True):
            assert ours.r2 == pytest.approx(theirs.r2, abs=1e-4)
            for field in ours.columns.dtype.names:
                np.testing.assert_allclose(ours.columns[field], theirs.columns[field], 1e-3, 1e-5, err_msg=field)
    for given in (
        rule("not_relied_on", "*", "sky"),
        rule("important", concept="sky", controls=["fur"], tolerance=0.1),
        {"expect": "accurate", "concept": "sky", "min_accuracy": 0.9},
    ):
        ours, theirs = (judged(job, given) for job in (five, one))
        assert (ours.counts, ours.presence) == (theirs.counts, theirs.presence)
        for check, other in zip(ours.checks, theirs.checks, strict=True):
            interval = check.effect_interval or check.accuracy_interval
            assert interval == pytest.approx(other.effect_interval or other.accuracy_interval, abs=1e-5)
            assert check.more_images == other.more_images

    saved = np.load(io.BytesIO(b"".join(MeasurementsFile(five))))
    assert sorted(saved["clusters"][saved["fitted"]]) == list(range(120))


def test_copies_do_not_make_up_a_minimum_count():
    given, lax = repeated(5, "{copy}.jpg", originals=30), {"expect": "accurate", "min_accuracy": 0.5}
    assert judged(in_memory({}, **given), lax).verdict == "pass"
    job = in_memory({"cluster_by": "Patient ID"}, **given)
    assert judged(job, lax).verdict == "inconclusive"
    assert "few_images" in [warning.code for warning in job.summary.warnings]
    assert refusal(run, {"cluster_by": "label"}, **given).code == "too_few_images"


@pytest.mark.parametrize("measure", ["reliance", "effect"])
def test_a_change_counts_the_clusters_of_both_jobs(measure):
    """Each job has pairs of images. If one job's pairs overlap the other's, all images form one chain."""
    case = confounded(0, together=0.5)

    def job(key, baseline=None):
        rows = (f"{name},{case.labels[row]},{key(row)}" for row, name in enumerate(case.names))
        given = case.parts | {"annotations": case.marks, "labels": lines(["image,label,pair", *rows])}
        return in_memory({"cluster_by": "pair"}, baseline, **given)

    def verdict(key):
        unchanged = rule("unchanged", concept="sky", baseline="b", measure=measure)
        return judged(job(lambda row: row // 2, job(key)), unchanged).verdict

    assert verdict(lambda row: row // 2) == "pass"
    assert verdict(lambda row: (row + 1) // 2) == verdict(lambda row: row // 20) == "inconclusive"


def test_copies_of_one_mistake_are_no_sign_of_swapped_classes():
    labels, names = np.repeat([0, 1], 5), ["a", "b"]
    for clusters, is_swapped in ((Clusters.single(10), True), (Clusters(labels), False)):
        found = performance(labels, "labels", np.eye(2)[1 - labels], names, list("0123456789"), clusters)
        codes = [warning.code for warning in misreading_warnings(found, 2, labels, clusters)]
        assert ("classes_swapped" in codes) == is_swapped


def test_an_audits_sample_takes_one_image_of_each_cluster_first():
    clusters = Clusters(np.maximum(np.arange(200) - 150, 0))
    pixels = np.random.default_rng(0).integers(256, size=(200, 32))
    measured = SimpleNamespace(rows=SimpleNamespace(pixels=pixels), clusters=clusters, labels=None, images=range(200))
    rows = sample_evenly(measured)
    assert len(rows) == clusters[rows].count == 50


def test_a_column_that_is_missing_or_has_gaps_is_refused_at_submission():
    given = repeated(1, "{copy}.jpg")
    assert "'Patient ID'" in refusal(work_of, {"cluster_by": "patient"}, **given).detail
    assert refusal(work_of, {"cluster_by": "patient"}, **parts()).code == "invalid_options"
    gap = given | {"labels": given["labels"].replace(b" P7\n", b"\n")}
    error = refusal(work_of, {"cluster_by": "Patient ID"}, **gap)
    assert (error.code, "row 9" in error.detail) == ("invalid_labels", True)


def test_a_job_joins_what_pixels_names_and_metadata_say(tiny_checkpoint, tmp_path, monkeypatch):
    files = {f"{at}.png": encoded(photograph(at)) for at in range(12)}
    files["mirrored.jpg"] = encoded(photograph(0).transpose(Image.Transpose.FLIP_LEFT_RIGHT), "JPEG")
    files |= {f"x_jpg.rf.{at}.png": encoded(photograph(at)) for at in (20, 21)}
    patients = {"0.png": "a", "1.png": "a"}
    files["metadata.csv"] = lines(["file_name,patient", *(f"{name},{patients.get(name, name)}" for name in files)])
    options = {"model": TINY_MODEL, "encoder": "demo", "cluster_by": "patient"}
    given = {"model": tiny_checkpoint, "dataset": zipped(files), "concepts": lines(CONCEPTS)}

    def groups():
        job = in_memory(options, settings={"data_dir": tmp_path}, **given)
        codes = {warning.code for warning in job.summary.warnings}
        assert ("near_duplicates" in codes, "files_ignored" in codes) == (True, False)
        found = [sorted(np.array(job.images)[job.clusters.numbers == at]) for at in range(job.clusters.count)]
        return sorted(group for group in found if len(group) > 1)

    expected = [["0.png", "1.png", "mirrored.jpg"], ["x_jpg.rf.20.png", "x_jpg.rf.21.png"]]
    assert groups() == expected
    monkeypatch.delattr(near_duplicates, "near_duplicates")  # The second job reads the answer from the cache.
    assert groups() == expected


def test_many_copies_of_one_image_form_one_cluster():
    rng = np.random.default_rng(0)
    changes = [change for name, change in copies.CHANGES.items() if name != "Tilted"]
    images = [change(photograph(seed), rng) for seed in range(4) for change in changes * 4]
    found = copies.clusters_of(images).numbers.reshape(4, -1)
    assert (len(np.unique(found)), np.ptp(found, axis=1).max()) == (4, 0)


def test_copies_are_found_when_the_index_has_many_cells(monkeypatch):
    monkeypatch.setattr(near_duplicates, "_KEYS_A_CELL", 300)
    found = copies.share_found([photograph(seed) for seed in range(120)], 10)
    assert min(share for name, share in found.items() if name != "Tilted") >= 0.9


def test_simple_images_that_merely_look_alike_stay_apart():
    from sklearn.datasets import load_digits

    digits = [Image.fromarray(np.uint8(15 * digit)).convert("RGB") for digit in load_digits().images[:400]]
    dim = [Image.fromarray(np.asarray(photograph(seed)) // 25) for seed in range(20)]
    plain = [Image.new("RGB", (20, 20), (level,) * 3) for level in range(20)]
    for images in (digits, scenes.generate(300, seed=5)[1], dim, plain):
        assert copies.clusters_of(images).count >= 0.99 * len(images)


def test_two_objects_before_one_backdrop_stay_apart():
    images = [photograph(0), photograph(0)]
    images[0].paste("black", (80, 60, 110, 90))
    images[1].paste("white", (80, 60, 110, 90))
    assert copies.clusters_of(images).count == 2
