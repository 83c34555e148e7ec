"""The manual's examples run."""

import io
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from torchvision.transforms import ToTensor

import uace
from tests.support.manual import examples
from tests.support.samples import ROOT, parts, shared, zipped
from tests.support.servers import call


@pytest.mark.filterwarnings("ignore")
def test_the_python_and_sql_examples_run(production, tmp_path, monkeypatch, scene_files, tiny_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for name, content in zip(("activations.npz", "concepts.txt"), parts().values(), strict=True):
        (tmp_path / name).write_bytes(content)
    zipfile.ZipFile(io.BytesIO(zipped(scene_files))).extractall("probe")
    scope = {"model": tiny_model, "transform": ToTensor()}
    for example in examples("pipelines.md", "python"):
        exec(example.replace("http://127.0.0.1:8000", production.url), scope)
    assert (scope["gate"].verdict, len(scope["table"])) == ("pass", 18)
    assert scope["mlflow"].last_active_run().data.metrics["uace.r2"] == scope["fidelity"].r2
    assert "wing" in next(tmp_path.rglob("report.html")).read_text()
    with production.backend.db.connect() as connection:
        rows = connection.execute(sa.text(examples("service.md", "sql")[0]), {"id": scope["job"].id}).all()
    assert {row[:2] for row in rows[:3]} == {("plane", "wing"), ("car", "wheel"), ("cat", "fur")}


def test_the_tutorial_and_the_python_page_run_on_real_photographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    with zipfile.ZipFile(shared("coco/images.zip")) as archive:
        archive.extractall("photos", archive.namelist()[:45])
    shutil.copytree(ROOT / "examples", "examples")
    for name, text in zip(("edits.json", "rules.json"), examples("tutorial.md", "json"), strict=True):
        (tmp_path / name).write_text(text)
    script = "".join(examples("tutorial.md", "sh")).replace("make install && source .venv/bin/activate", "")
    done = call(["bash", "-e", "-c", script], tmp_path, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    by_command = uace.load("result.uace")
    assert done.returncode == {"pass": 0, "fail": 1, "inconclusive": 3}[by_command.report.gate.verdict], done.stderr
    assert [rule.basis for rule in by_command.report.gate.rules] == ["edit", "edit"]

    scope = {}
    for example in examples("python.md", "python"):
        exec(example, scope)
    ours, theirs = (
        result.to_dataframe().set_index(["class_name", "concept"]).sort_index()["effect"]
        for result in (scope["explanation"], by_command)
    )
    assert ours.tolist() == pytest.approx(theirs.tolist(), abs=1e-3)
