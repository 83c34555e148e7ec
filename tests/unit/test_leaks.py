"""Findings about the probe set itself."""

import io

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import uace
from tests.support.samples import zipped
from uace.stats.clusters import Clusters
from uace.stats.leaks import predictability


def audit(tmp_path, save, count=80, classes=2):
    """Audit a model of pure noise. `save` gives an image's size, extension and options from its class and a number."""
    rng = np.random.default_rng(0)
    files = {}
    for at in range(count):
        label = at % classes
        size, extension, options = save(label, rng.random())
        coarse = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
        packed = io.BytesIO()
        coarse.resize(size).save(packed, "PNG" if extension == "png" else "JPEG", **options)
        files[f"c{label}/{at}.{extension}"] = packed.getvalue()
    (tmp_path / "images.zip").write_bytes(zipped(files))
    scores = rng.normal(size=(count, classes))
    np.savez(tmp_path / "outputs.npz", features=scores, logits=scores, images=list(files))
    parts = {"activations": tmp_path / "outputs.npz", "dataset": tmp_path / "images.zip"}
    return uace.explain(**parts, class_names=[f"c{at}" for at in range(classes)], encoder="demo", progress=False)


def leaks(job):
    return [entry for entry in job.report.findings if entry.kind == "leak"]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("file shape", lambda label, u: ((64, 64) if label else (int(40 + 50 * u), 64), "png", {})),
        ("file format", lambda label, u: ((64, 64), ("png", "jpg")[label], {})),
        ("compression", lambda label, u: ((64, 64), "jpg", {"quality": (90, 96)[label]})),
    ],
)
def test_what_differs_between_two_sources_is_one_finding_with_no_rule(tmp_path, name, save):
    job = audit(tmp_path, save)
    (found,) = leaks(job)
    assert (found.concept, found.rule, found.context) == (name, None, False)
    assert found.effect_interval[0] < found.effect <= found.effect_interval[1] <= 1
    assert "different sources" in found.summary
    assert "proves little" in found.summary
    assert {image.partition("/")[0] for image in found.images} == {found.class_name}
    assert found.class_name not in {image.partition("/")[0] for image in found.other_images}
    accurate = {"expect": "accurate", "min_accuracy": 0.1}
    assert len(job.gate([found.rule, accurate]).rules) == 1


def test_files_that_vary_alike_in_every_class_are_no_leak(tmp_path):
    def save(label, u):
        return (int(40 + 50 * u), 64), "jpg" if u > 0.3 else "png", {"quality": int(60 + 30 * u)}

    assert leaks(audit(tmp_path, save)) == []


def test_one_class_of_five_from_another_source_is_named(tmp_path):
    (found,) = leaks(audit(tmp_path, lambda label, u: ((64 + 20 * (label == 3), 64), "png", {}), 100, classes=5))
    assert found.class_name == "c3"
    assert "'c3' from the other classes" in found.summary


def test_the_auc_is_held_out_by_cluster():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 5)
    has_class = np.column_stack([patients % 2 == 0, patients % 2 == 1])
    values = rng.normal(size=(60, 3))[patients]
    by_patient = predictability(values, has_class, Clusters(patients))
    assert by_patient.aucs[0] == pytest.approx(roc_auc_score(has_class[:, 0], by_patient.scores[:, 0]), abs=0.1)
    assert by_patient.lowest(0.05)[0] < 0.6
    assert predictability(values, has_class, Clusters.single(300)).aucs[0] > 0.75


def test_equal_values_count_as_ties():
    has_class = (np.arange(200) < 100)[:, None]
    at_site_a = (np.arange(200) < 120)[:, None]
    assert predictability(at_site_a, has_class, Clusters.single(200)).aucs[0] == pytest.approx(0.9, abs=0.02)
