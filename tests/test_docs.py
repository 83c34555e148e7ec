"""The manual names everything that is public, and its examples run."""

import io
import json
import re
import zipfile

import pytest
import sqlalchemy as sa
from torchvision.transforms import ToTensor

from tests.samples import ROOT, parts, zipped
from uace import Options
from uace_service.settings import Settings

DOCS = {path.name: path.read_text() for path in (ROOT / "docs").glob("*.md")}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", DOCS[page], re.DOTALL)


def test_every_code_and_setting_is_documented():
    source = "".join(path.read_text() for top in ("uace", "service", "workers") for path in (ROOT / top).rglob("*.py"))
    codes = set(re.findall(r'(?:UaceError\(|Notice\(\s*code=|_about\(|_over\()\s*"(\w+)"', source))
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in DOCS["api.md"]} == set()
    assert {name for name in Settings.model_fields if f"`UACE_{name.upper()}`" not in DOCS["operations.md"]} == set()


def test_the_rules_in_the_manual_are_valid():
    assert len(Options.parse({"gates": json.loads(examples("gates.md", "json")[0])}).gates) == 4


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
        rows = connection.execute(sa.text(examples("operations.md", "sql")[0]), {"id": scope["job"].id}).all()
    assert {row[:2] for row in rows[:3]} == {("plane", "wing"), ("car", "wheel"), ("cat", "fur")}
