"""The examples of the manual's pages on the API and on inputs run. The web app's demo stands in for `make demo`."""

import json
import shutil
import zipfile

import pandas
import pytest
import torch
from PIL import Image
from torchvision.transforms import Compose, Normalize, ToTensor

import uace
from benchmarks.servers import program
from tests.support.manual import examples
from tests.support.samples import ROOT
from tests.support.servers import call

ADDRESS = "http://127.0.0.1:8000"
DEMO = ROOT / "service/uace_service/web/demo"


@pytest.fixture
def demo_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DEMO, tmp_path / "uace-demo"))
    shutil.move("dataset.zip", "probe.zip")
    zipfile.ZipFile("materials.zip").extractall("materials")
    options = json.loads((DEMO / "options.json").read_text())
    (tmp_path / "uace-demo/options.json").write_text(json.dumps({key: options[key] for key in ("model", "encoder")}))


def test_the_rest_examples_run(demo_files, embedded):
    program("curl")
    script = "echo\n".join(examples("api.md", "sh")).replace(ADDRESS, embedded.url)
    report, problem = map(json.loads, call(["bash", "-e", "-c", script], ".").stdout.splitlines())
    (square,) = report["methods"]["uace"]["classes"]
    assert [entry["concept"] for entry in square["importances"]] == ["watermark"]
    assert problem == json.loads(examples("api.md", "text")[1])


def test_the_python_examples_run(demo_files, embedded, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    scope = {}
    for example in examples("api.md", "python"):
        exec(example.replace(ADDRESS, embedded.url), scope)
    assert scope["table"].query("class_name == 'square'").concept.iloc[0] == "watermark"
    assert scope["gate"].verdict == "fail"


@pytest.mark.filterwarnings("ignore")
def test_the_inputs_page_exports_a_model_and_writes_its_outputs(pictures, tiny_model, monkeypatch):
    monkeypatch.chdir(pictures.parent)
    images = pictures.rename("images")
    transform = Compose([ToTensor(), Normalize(0.5, 0.5)])
    paths = sorted(images.rglob("*.png"))[:10]
    with torch.no_grad():
        logits = tiny_model(torch.stack([transform(Image.open(path)) for path in paths])).numpy()
    scope = {"uace": uace, "pandas": pandas, "model": tiny_model, "transform": transform, "logits": logits}
    scope |= {"file_names": [path.name for path in paths], "class_names": ["circle", "square", "triangle"]}
    for example in examples("inputs.md", "python"):
        exec(example, scope)
    shared = {"dataset": "images", "concepts": ["red"], "expected": "expected.csv", "encoder": "demo"}
    for part in ({"model": "model.onnx"}, {"activations": "activations.npz"}):
        assert uace.explain(**part, **shared).report.provenance.expected.images == 10
    uace.Options.parse({"model": {"preprocess": json.loads(examples("inputs.md", "json")[0])}})
