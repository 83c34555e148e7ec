"""The manual's examples run."""

import io
import zipfile

import pytest
import sqlalchemy as sa
from torchvision.transforms import ToTensor

from tests.support.manual import examples
from tests.support.samples import parts, zipped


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
