"""What a job saw of each image: the download, and how well the encoder matches the annotations."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from benchmarks.servers import UACE
from tests.support.samples import CONCEPTS, finish, lines, parts, planted, problem, refusal, run, warning_codes
from tests.support.servers import call
from uace.report import npz
from uace.stats.separation import auc
from uace_service.store import jobs
from uace_service.store.stored_job import StoredJob

PROBE = planted()
IMAGES = [f"é/{at}.png" for at in range(len(PROBE))]
# The encoder sees the wing, and nothing of the sky. No image has a whisker.
LABELS = {
    "sky": np.random.default_rng(1).random(len(PROBE)).round(1),
    "wing": 1.0 * (PROBE.similarities[:, 0] + np.random.default_rng(2).normal(0, 0.01, len(PROBE)) > 0.2),
    "whisker": np.zeros(len(PROBE)),
}


def annotated(labels=LABELS):
    rows = [",".join(map(str, row)) for row in zip(IMAGES, *labels.values(), strict=True)]
    return parts(images=IMAGES) | {"annotations": lines([",".join(["image", *labels]), *reversed(rows)])}


def opened(content):
    """The arrays, with their rows in the order of `IMAGES`."""
    found = dict(np.load(io.BytesIO(content)))
    order = [found["images"].tolist().index(name) for name in IMAGES]
    return {name: array if name == "concepts" else array[order] for name, array in found.items()}


def test_the_download_holds_what_was_sent_with_each_column_in_its_place(stack, tmp_path):
    job_id = stack.submit({"classes": ["cat"]}, **annotated())
    report = stack.report(job_id)
    response = stack.http.get(stack.job(job_id)["links"]["measurements_npz"]).raise_for_status()
    found = opened(response.content)
    assert list(found) == ["images", "concepts", "clusters", "fitted", "logits", "similarities", "annotations"]
    assert found["concepts"].tolist() == CONCEPTS
    np.testing.assert_array_equal(found["logits"], PROBE.logits.astype("f4"))
    np.testing.assert_array_equal(found["similarities"], PROBE.similarities.astype("f4"))
    expected = np.column_stack([LABELS.get(name, np.full(len(PROBE), np.nan)) for name in CONCEPTS])
    np.testing.assert_array_equal(found["annotations"], expected.astype("f4"))

    (cat,) = report["methods"]["uace"]["classes"]
    assert cat["predicted"] == np.sum(PROBE.logits.argmax(axis=1) == 2)
    for importance in cat["importances"]:
        column = found["similarities"][:, CONCEPTS.index(importance["concept"])]
        assert importance["effect"] == pytest.approx(np.corrcoef(column, found["logits"][:, 2])[0, 1], abs=1e-5)

    done = call([*UACE, "report", job_id, "--output=saved.npz"], tmp_path, UACE_URL=stack.url)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(opened((tmp_path / "saved.npz").read_bytes())["logits"], found["logits"])

    aucs = {concept["name"]: concept["auc"] for concept in report["concepts"]}
    known = {
        name: roc_auc_score(LABELS[name] >= 0.5, PROBE.similarities[:, CONCEPTS.index(name)])
        for name in ("wing", "sky")
    }
    assert aucs == pytest.approx(dict.fromkeys(CONCEPTS) | known)
    (warning,) = (entry["detail"] for entry in report["warnings"] if entry["code"] == "concept_not_seen")
    assert f"poorly for 'sky' (AUC {known['sky']:.2f})," in warning
    assert problem(stack.http.get("/explanations/none/measurements.npz"), 404)["code"] == "not_found"


def test_arrays_that_a_job_lacks_are_left_out(backend):
    def names(job_id):
        return list(opened(b"".join(npz.MeasurementsFile(StoredJob(backend.db, "local", job_id)))))[4:]

    labels = {name: 1.0 * (column > 0.2) for name, column in zip(CONCEPTS, PROBE.similarities.T, strict=True)}
    assert names(finish(backend, **parts(images=IMAGES))) == ["logits", "similarities"]
    job_id = finish(backend, {"concept_source": "annotations"}, **annotated(labels))
    assert names(job_id) == ["logits", "annotations"]
    assert refusal(StoredJob, backend.db, "another", job_id).code == "not_found"


def test_a_download_comes_in_pieces_and_breaks_off_if_its_job_is_deleted(backend, monkeypatch):
    monkeypatch.setattr("uace.results.finished.NUMBERS_A_READ", 2 * len(PROBE))
    job_id = finish(backend, **parts(images=IMAGES))
    file = npz.MeasurementsFile(StoredJob(backend.db, "local", job_id))
    assert len(list(file)) == 2 + 3 + 1
    np.testing.assert_array_equal(opened(b"".join(file))["similarities"], PROBE.similarities.astype("f4"))
    pieces = iter(file)
    next(pieces)
    jobs.delete(backend.db, backend.blobs, "local", job_id)
    assert refusal(list, pieces).code == "not_found"


def test_an_encoder_that_sees_its_concepts_gets_no_warning():
    assert "concept_not_seen" not in warning_codes(run(**annotated({"wing": LABELS["wing"]})))


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=30))
def test_auc_is_the_share_of_pairs_in_the_right_order(images):
    pairs = [(a > b) + (a == b) / 2 for a, has in images if has for b, other_has in images if not other_has]
    values, present = (np.array(column)[:, None] for column in zip(*images, strict=True))
    np.testing.assert_allclose(auc(values.astype(float), present), np.mean(pairs) if pairs else np.nan)
