"""The demo as it is shipped, and the manual's commands on its files."""

import io
import json
import os
import re
import site
import sys
import zipfile
from typing import get_args

import numpy as np
import pytest
import safetensors.torch
import timm

from benchmarks.servers import program
from tests.support.attributing import run as attribute
from tests.support.manual import examples
from tests.support.samples import ROOT, refusal, zipped
from tests.support.servers import call
from uace import Client, Report
from uace.contract.attributions import VALUE_OF, ShapleyMethod
from uace.demo import scenes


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


def shell(script, folder, demo, stack, **environment):
    path = f"{demo[0]}/env/bin:{os.environ['PATH']}"
    script = script.replace("http://127.0.0.1:8000", stack.url)
    return call(["bash", "-e", "-c", script], folder, PATH=path, UACE_URL=stack.url, **environment)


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
    story = re.findall(r"1\. The model gives|Verdict: \w+|The repair for 'watermark' helps", printed)
    assert story == ["1. The model gives", "Verdict: fail", "The repair for 'watermark' helps", "Verdict: pass"]
    # The demo's training differs a little between processors, so a narrow pass here would be no pass elsewhere.
    assert Report.model_validate_json((folder / "uace-demo/repaired.json").read_bytes()).performance.accuracy > 0.9


def test_the_readme_blocks_the_cheat_and_ships_the_honest_model(demo, embedded):
    (script,) = re.findall(r"```sh\n(cd uace-demo.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    done = shell(script, demo[0], demo, embedded)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"Verdict: \w+|exit \d", done.stdout) == ["Verdict: pass", "Verdict: fail", "exit 1"]
    assert re.search(r"─\s+\w+ +watermark +(edit|within class)", done.stdout), (
        "the comparison names the watermark first"
    )


def test_the_readmes_own_model_commands(demo, embedded):
    """On the demo's files, with its options in place of ResNet-18 and SigLIP."""
    readme = re.sub(
        r"--architecture \S+",
        "--options options.json --output own.json",
        (ROOT / "README.md").read_text().replace("--preprocess architecture ", ""),
    )
    (explain,) = re.findall(r"^uace explain.*?\n(?=```)", readme, re.DOTALL | re.MULTILINE)
    assert "watermark" in shell(explain, demo[0] / "uace-demo", demo, embedded).stdout
    (audit,) = re.findall(r"^uace audit.*?\n(?=```)", readme, re.DOTALL | re.MULTILINE)
    audit = audit.replace("options.json", "audit-options.json --html own.html")
    assert "with 'watermark'" in shell(audit, demo[0] / "uace-demo", demo, embedded).stdout
    submit, poll, fetch = re.findall(r"^curl (?:.*\\\n)*.*", readme, re.MULTILINE)
    submit = re.sub("'options=.*'", "options=@options.json", submit)
    job = embedded.wait(json.loads(shell(submit, demo[0] / "uace-demo", demo, embedded).stdout)["id"])
    polled, report = (json.loads(shell(line, demo[0], demo, embedded, ID=job["id"]).stdout) for line in (poll, fetch))
    assert (polled["status"], report["id"]) == ("succeeded", job["id"])


def test_the_ci_recipe_leaves_its_files_and_the_gates_exit_code(demo, embedded):
    folder, script = demo[0] / "uace-demo", examples("pipelines.md", "sh")[1]
    github = {"GITHUB_REF_NAME": "release", "GITHUB_SHA": "4f2a", "GITHUB_STEP_SUMMARY": "summary.md"}
    released = shell(script.replace("model.safetensors", "honest.safetensors"), folder, demo, embedded, **github)
    done = shell(script, folder, demo, embedded, **github | {"GITHUB_REF_NAME": "main"})
    assert (released.returncode, done.returncode) == (0, 1)
    assert "Differs: inputs.model" in done.stdout
    assert "✕ fail" in (folder / "summary.md").read_text()
    assert 'failures="1"' in (folder / "gate.xml").read_text()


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


def test_the_manuals_repair_loads_into_timm_and_passes_the_gate_on_new_images(demo, embedded, monkeypatch):
    monkeypatch.chdir(folder := demo[0] / "uace-demo")
    done = shell(examples("repair.md", "sh")[0], folder, demo, embedded)
    assert (done.returncode, "The repair for 'watermark' helps." in done.stdout) == (1, True), done.stdout + done.stderr
    model = timm.create_model("test_resnet", num_classes=3)
    exec(examples("repair.md", "python")[0], {"model": model, "safetensors": safetensors})
    safetensors.torch.save_file(model.state_dict(), "repaired.safetensors")

    drawn, images = scenes.generate(300, seed=9, shortcut="square")
    new = {f"{scene.shape}/{at}.png": image for at, (scene, image) in enumerate(zip(drawn, images, strict=True))}
    options = json.loads((folder / "options.json").read_text()) | json.loads((folder / "edits.json").read_text())
    with Client(embedded.url) as client:
        job = client.submit(model="repaired.safetensors", dataset=new, materials="materials", options=options)
        assert client.report(client.wait(job.id).id).gate.rules[0].verdict == "pass"
        assert refusal(client.repair, job.id).code == "not_found"


def test_the_manuals_result_files_gate_a_model_with_no_service(demo):
    path = f"{demo[0]}/env/bin:{os.environ['PATH']}"
    done = call(["bash", "-e", "-c", examples("results.md", "sh")[0]], demo[0] / "uace-demo", PATH=path)
    assert done.returncode == 0, done.stderr
    verdicts = re.findall(r"Verdict: \w+|exit \d", done.stdout)
    assert verdicts == ["Verdict: pass", "Verdict: fail", "exit 1", "Verdict: fail", "exit 1"]
    assert "watermark" in (demo[0] / "uace-demo/new.html").read_text()
