"""The demo as it is shipped, and the manual's commands on its files."""

import io
import json
import os
import re
import shutil
import site
import sys
import zipfile
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import safetensors.torch
import timm

import uace
from benchmarks.servers import program
from tests.support.attributing import run as attribute
from tests.support.manual import examples
from tests.support.page_runner import exit_codes, run_page
from tests.support.samples import ROOT, parts, refusal, shared, zipped
from tests.support.servers import call
from uace import Client, Report
from uace.contract.attributions import VALUE_OF, ShapleyMethod


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder in which `uace demo` ran from a wheel, and what it printed."""
    tmp_path = tmp_path_factory.mktemp("demo")
    assert call([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], ROOT).returncode == 0
    # A new environment that borrows the dependencies, but not the editable install of the checkout.
    call([sys.executable, "-m", "venv", "--without-pip", "env"], tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "--no-deps",
        *tmp_path.glob("*.whl"),
    ]
    assert call(install, tmp_path).returncode == 0
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    (tmp_path / "service.py").write_text("raise SystemExit('a file of the user was imported')")

    done = call([tmp_path / "env/bin/uace", "demo"], tmp_path)
    assert done.returncode == 0, done.stderr
    return tmp_path, done.stdout


def path_with(demo):
    return f"{demo[0]}/env/bin:{os.environ['PATH']}"


def shell(script, folder, demo, stack, **environment):
    script = script.replace("http://127.0.0.1:8000", stack.url)
    return call(["bash", "-e", "-c", script], folder, PATH=path_with(demo), UACE_URL=stack.url, **environment)


def test_the_demo_finds_the_watermark_and_its_curl_commands_repeat_it(demo, embedded):
    folder, printed = demo
    report = Report.model_validate_json((folder / "uace-demo/report.json").read_bytes())
    first = report.methods["uace"].classes[1].importances[0]
    assert (first.concept, first.significant, report.gate.verdict) == ("watermark", True, "fail")
    assert (report.gate.rules[0].basis, report.edits[0].flip_rate > 0.2) == ("edit", True)
    program("curl")
    repeated = Report.model_validate_json(
        shell(printed.partition("another terminal:")[2], folder, demo, embedded).stdout
    )
    assert repeated.methods["uace"].classes[0].importances[0].mean == pytest.approx(first.mean, rel=1e-4)


def test_the_demo_goes_from_a_finding_to_a_passed_gate(demo):
    folder, printed = demo
    found = Report.model_validate_json((folder / "uace-demo/audit.json").read_bytes()).findings[0]
    assert (found.kind, found.concept, found.class_name) == ("reliance", "watermark", "square")
    story = re.findall(r"1\. To the model|Verdict: \w+|The repair for 'watermark' helps", printed)
    assert story == ["1. To the model", "Verdict: fail", "The repair for 'watermark' helps", "Verdict: pass"]
    # The demo's training differs a little between processors, so a narrow pass here would be no pass elsewhere.
    assert Report.model_validate_json((folder / "uace-demo/repaired.json").read_bytes()).performance.accuracy > 0.9


def test_a_probe_set_that_cannot_tell_never_passes(demo, embedded, tmp_path):
    folder = demo[0] / "uace-demo"
    marks = dict(line.split(",") for line in (folder / "labels.csv").read_text().splitlines()[1:])
    options = json.loads((folder / "options.json").read_text())
    gates = [{"concept": "watermark", "expect": "not_relied_on", "tolerance": tolerance} for tolerance in (0.2, 1)]
    with zipfile.ZipFile(io.BytesIO((folder / "probe.zip").read_bytes())) as probe, Client(embedded.url) as client:
        for names in (list(marks)[:10], [name for name in marks if marks[name] == "0"]):
            (tmp_path / "few.zip").write_bytes(zipped({name: probe.read(name) for name in names}))
            for model in ("model", "honest"):
                given = {"model": folder / f"{model}.safetensors", "concepts": folder / "concepts.txt"}
                for labels in (folder / "labels.csv", None):
                    job = client.submit(
                        **given, dataset=tmp_path / "few.zip", annotations=labels, options=options | {"gates": gates}
                    )
                    assert "pass" not in [r.verdict for r in client.report(client.wait(job.id).id).gate.rules]


def test_the_watermarks_region_and_concept_come_first(demo, embedded):
    folder = demo[0] / "uace-demo"
    done = shell(examples("attributions.md", "sh")[0] + "uace report $ID --json", folder, demo, embedded)
    (result,) = json.loads(done.stdout)["images"][0]["classes"]
    assert result["name"] == "square", "it is a circle, but has the watermark"
    assert np.argmax(result["values"]) == 15, "the corner that holds it"
    assert (result["tests"][0]["row"], result["tests"][0]["column"]) == (3, 3)
    assert result["tests"][0]["p_value_alone"] < 0.05

    given = {"model": "model.safetensors", "dataset": "probe.zip", "concepts": "concepts.txt"}
    report = embedded.report(
        embedded.submit((folder / "options.json").read_text(), **{p: folder / n for p, n in given.items()})
    )
    with Client(embedded.url) as client:
        for name in report["concepts"][-1]["evidence"]["most"]:
            for game in ("marginal", "conditional"):
                (result,) = client.image(report["id"], name, game=game, test="x_skit").classes
                assert (result.name, result.values[0].concept) == ("square", "watermark")
                # A test sees dependence, and in this probe set the two come together.
                assert {test.concept for test in result.tests[:2]} == {"watermark", "square"}


def test_the_guide_explains_an_image_by_concepts(demo, embedded, monkeypatch):
    monkeypatch.chdir(demo[0] / "uace-demo")
    scope = {}
    exec(examples("attributions.md", "python")[0].replace("http://127.0.0.1:8000", embedded.url), scope)
    first = scope["result"].values[0]
    assert (scope["result"].name, first.concept, first.shown) == ("square", "watermark", "more")

    options = json.loads(Path("options.json").read_text()) | json.loads(examples("attributions.md", "json")[0])
    given = {"model": Path("model.safetensors"), "dataset": Path("probe.zip"), "concepts": Path("concepts.txt")}
    report = embedded.report(embedded.submit(options | {"gates": []}, **given))
    assert report["methods"]["tree"]["classes"][0]["interactions"] is not None


def test_every_region_method_that_takes_the_model_puts_the_watermark_first(demo):
    folder = demo[0] / "uace-demo"
    given = {"model": (folder / "model.safetensors").read_bytes(), "background": (folder / "fresh.zip").read_bytes()}
    given["dataset"] = zipped({"marked.png": (folder / "image/marked.png").read_bytes()})
    # The watermark lies whole in this grid's last region. Cut in two, neither half stands out for `deep_lift`.
    changes = {"grid": [4, 2], "tested_regions": 0, "training_budget": 1024}
    options = json.loads((folder / "attribution.json").read_text()) | changes
    cases = {
        method: {"method": method, "value": VALUE_OF.get(method, "baseline")} for method in get_args(ShapleyMethod)
    }
    cases["surrogate"] = {"method": "kernel", "value": "surrogate"}
    assert "this is a ResNet" in refusal(attribute, options | cases.pop("vit_shapley"), **given).detail
    values = {name: attribute(options | case, **given).images[0].classes[0].values for name, case in cases.items()}
    assert [name for name, found in values.items() if np.argmax(found) != np.size(found) - 1] == []


@pytest.fixture
def demo_files(demo, tmp_path):
    """A copy of the folder that the demo leaves, for a page to write into."""
    return shutil.copytree(demo[0] / "uace-demo", tmp_path / "uace-demo")


def test_the_readme_runs(demo, demo_files, embedded, tmp_path):
    """`embedded` is `uace serve`. The reader's own model is an untrained ResNet-18, and their photographs are cats."""
    model = timm.create_model("resnet18", num_classes=2)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    with zipfile.ZipFile(shared("pets/images.zip")) as pets:
        for number, name in enumerate(pets.namelist()[:10]):
            path = tmp_path / "photos" / ("cat", "dog")[number % 2] / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pets.read(name))
    program("jq")
    audited, fetched = run_page("README.md", tmp_path, url=embedded.url, PATH=path_with(demo))
    assert exit_codes([audited, fetched]) == [0, 0]
    assert uace.load(tmp_path / "result.uace").report.discovery.edits
    assert (tmp_path / "report.html").exists()
    first = json.loads(fetched.stdout.splitlines()[-1])
    assert (first["concept"], first["mean"] > 0, first["variance"] > 0) == ("watermark", True, True)


def test_the_guide_to_audits_runs_and_its_repair_passes_the_gate_on_new_images(demo, demo_files, embedded):
    model = timm.create_model("test_resnet", num_classes=3)
    (demo_files / "report.repair.safetensors").unlink()
    assert exit_codes(run_page("docs/audits.md", demo_files, scope={"model": model}, PATH=path_with(demo))) == [0, 1, 1]
    assert json.loads((demo_files / "found.json").read_text())["rules"][0]["concept"] == "watermark"

    safetensors.torch.save_file(model.state_dict(), repaired := demo_files / "repaired.safetensors")
    options = json.loads((demo_files / "options.json").read_text()) | json.loads(examples("audits.md", "json")[1])
    with Client(embedded.url) as client:
        files = {"dataset": demo_files / "fresh.zip", "materials": demo_files / "materials"}
        job = client.submit(model=repaired, **files, options=options)
        assert client.report(client.wait(job.id).id).gate.rules[0].verdict == "pass"
        assert refusal(client.repair, job.id).code == "not_found"


@pytest.mark.filterwarnings("ignore")
def test_the_guide_to_gates_ships_the_honest_model_and_blocks_the_other(demo, demo_files, embedded, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{demo_files}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    for name, content in zip(("activations.npz", "concepts.txt"), parts().values(), strict=True):
        (demo_files / name).write_bytes(content)
    assert json.loads(examples("gates.md", "json")[0]) == json.loads((demo_files / "rules.json").read_text())
    github = {"GITHUB_REF_NAME": "release", "GITHUB_SHA": "4f2a", "GITHUB_STEP_SUMMARY": "summary.md"}
    with_service = examples("gates.md", "sh")[-1]
    release = shell(
        with_service.replace("model.safetensors", "honest.safetensors"), demo_files, demo, embedded, **github
    )
    assert release.returncode == 0, release.stderr

    scope = {}
    environment = github | {"GITHUB_REF_NAME": "main", "PATH": path_with(demo)}
    finished = run_page("docs/gates.md", demo_files, url=embedded.url, scope=scope, **environment)
    assert exit_codes(finished) == [0, 0, 1, 1]
    assert re.findall(r"^exit \d", finished[1].stdout, re.MULTILINE) == ["exit 1", "exit 1"]
    assert "inputs.model" in finished[3].stdout, "it is compared with the release"
    assert all("watermark" in (demo_files / name).read_text() for name in ("gate.md", "summary.md", "report.html"))
    assert 'failures="1"' in (demo_files / "gate.xml").read_text()
    assert scope["mlflow"].last_active_run().data.tags["uace.verdict"] == "pass"


def test_the_worked_example_tells_reliance_from_correlation(demo, demo_files):
    assert exit_codes(run_page("docs/numbers.md", demo_files, PATH=path_with(demo))) == [0]
    for name, relies in (("model", True), ("honest", False)):
        report = uace.load(demo_files / f"{name}.uace").report
        (square,) = report.methods["uace"].classes
        watermark = next(entry for entry in square.importances if entry.concept == "watermark")
        assert watermark.effect > 0.7
        assert (watermark.reliance > 0.2, report.edits[0].classes[0].effect > 0.2) == (relies, relies)
        assert any("watermark" in driver.concepts for driver in square.drivers) == relies
