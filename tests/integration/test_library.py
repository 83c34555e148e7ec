"""`uace.explain` against the service, and in a notebook."""

import io
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas
import pytest
from PIL import Image

import uace
from tests.support.samples import ROOT, TINY_MODEL, zipped
from uace.demo import scenes


def without(answer, *keys):
    return answer.model_dump(exclude={"id", *keys})


def test_the_library_and_the_service_give_the_same_numbers(production, tiny_checkpoint, scene_files, tmp_path):
    drawn, pictures = scenes.generate(120, seed=3)
    (tmp_path / "model").write_bytes(tiny_checkpoint)
    rules = [{"concept": "watermark", "expect": "important"}, {"concept": "red", "expect": "in_top", "top": 3}]
    options = {"model": TINY_MODEL, "encoder": "demo", "methods": ["uace", "ycbm", "tcav", "skit"], "gates": rules}
    given = {"model": tmp_path / "model", "dataset": pictures, "concepts": scenes.CONCEPTS}
    given["annotations"] = pandas.DataFrame([scene.labels() for scene in drawn], columns=scenes.CONCEPTS)
    other = {**given, "dataset": [picture.transpose(Image.Transpose.ROTATE_90) for picture in pictures]}
    here, other_here = (uace.explain(**parts, options=options, progress=False) for parts in (given, other))

    # After this the service has the model, which the client then names rather than sends.
    production.submit(
        options | {"gates": [], "methods": ["uace"]},
        model=tiny_checkpoint,
        dataset=zipped(scene_files),
        concepts=b"red",
    )
    with uace.Client(production.url) as client:
        job, other_job = (client.wait(client.submit(**parts, options=options).id).id for parts in (given, other))
        report = client.report(job, top="all")
        assert report.to_dataframe().query("method == 'uace'")["mean"].any()
        # Threads and batches may round the networks' float32 sums differently.
        pandas.testing.assert_frame_equal(here.to_dataframe(), report.to_dataframe(), rtol=1e-3, atol=1e-6)
        assert here.report.warnings == report.warnings
        for ours, theirs in zip(here.report.concepts, report.concepts, strict=True):
            assert without(ours, "name", "evidence") == pytest.approx(
                without(theirs, "name", "evidence"), rel=1e-3, abs=1e-6
            )
        # `options.inputs` names the files that the service had already, which depends on the jobs before.
        incidental = {"seconds": True, "cache": True, "options": {"inputs"}}
        assert here.report.provenance.model_dump(exclude=incidental) == report.provenance.model_dump(exclude=incidental)
        unchanged = [{"concept": "*", "expect": "unchanged", "measure": "effect", "baseline": other_job}]
        for ours, theirs in (
            (here.report.gate, report.gate),
            (here.gate(unchanged, baseline=other_here), client.gate(job, unchanged)),
            (here.compare(other_here), client.compare(job, other_job)),
        ):
            assert len(theirs.to_dataframe())
            pandas.testing.assert_frame_equal(ours.to_dataframe(), theirs.to_dataframe(), rtol=1e-3, atol=1e-6)
        here.save(tmp_path / "here.npz")
        ours, theirs = np.load(tmp_path / "here.npz"), np.load(io.BytesIO(client.measurements(job)))
        assert ours["images"].tolist() == theirs["images"].tolist()
        np.testing.assert_allclose(ours["similarities"], theirs["similarities"], atol=1e-5)


def test_the_example_notebook_blocks_the_cheat_and_passes_the_honest_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbclient.execute(nbformat.read(ROOT / "examples/shortcut.ipynb", 4), cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "cheat: fail\nhonest: pass\n" in "".join(output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert outputs[-1]["data"]["text/html"].startswith("<iframe")
