"""A repaired layer is saved only when the repair helps."""

import json

import numpy as np
import safetensors.numpy

import uace
from benchmarks.servers import UACE
from tests.support.samples import lines, npz, refusal
from tests.support.servers import call


def write_model(folder, *, weight_of_sky):
    """The first feature shows the class, and the second the sky, which goes with it in 85% of the images."""
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    sky = (rng.random(400) < 0.85) == labels
    features = np.column_stack([labels - 0.5 + 0.25 * rng.normal(size=400), sky - 0.5])
    logits = features @ [[1], [weight_of_sky]] * [-1, 1]
    names = [f"{row}.jpg" for row in range(400)]
    (folder / "activations").write_bytes(npz(features=features, logits=logits, labels=labels, images=names))
    (folder / "concepts").write_text("sky")
    rows = [f"{name},{int(has_sky)}" for name, has_sky in zip(names, sky, strict=True)]
    (folder / "annotations").write_bytes(lines(["image,sky", *rows]))


def test_explain_keeps_a_layer_beside_the_report_only_if_its_repair_helps(embedded, tmp_path):
    def explain(*flags):
        parts = [f"--{part}={part}" for part in ("activations", "concepts", "annotations")]
        done = call([*UACE, "explain", *parts, "--method=bayes", *flags], tmp_path, UACE_URL=embedded.url)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "report.json").read_text())["repair"]

    layer = tmp_path / "report.repair.safetensors"
    write_model(tmp_path, weight_of_sky=2)
    assert explain("--repair=sky")["helps"]
    assert safetensors.numpy.load_file(layer).keys() == {"weight", "bias"}

    write_model(tmp_path, weight_of_sky=0)
    assert explain() is None
    assert layer.exists(), "a run that asks for no repair must not delete the user's layer"
    assert not explain("--repair=sky")["helps"]
    assert not layer.exists()

    job_id = json.loads((tmp_path / "report.json").read_text())["id"]
    done = call([*UACE, "report", job_id, "--output=head.safetensors", "--json"], tmp_path, UACE_URL=embedded.url)
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "not_found")
    assert not (tmp_path / "head.safetensors").exists()
    assert "repair.safetensors" not in embedded.http.get(f"/app/jobs/{job_id}").raise_for_status().text


def test_the_library_saves_no_layer_that_does_not_help(tmp_path):
    write_model(tmp_path, weight_of_sky=0)
    files = {part: tmp_path / part for part in ("activations", "concepts", "annotations")}
    explanation = uace.explain(**files, options={"methods": ["bayes"], "repair": {"concept": "sky"}})
    assert refusal(explanation.save, tmp_path / "head.safetensors").code == "not_found"
    assert not (tmp_path / "head.safetensors").exists()
