"""Audits through a real service, its command line and a browser."""

import json

import pytest
import safetensors.torch

import uace
from tests.support.audits import FACETS
from tests.support.browser import launched
from tests.support.samples import encoded, zipped
from uace.demo import scenes, training
from uace.demo.files import ARCHITECTURE, train_classifier

PREPROCESS = {"size": 32, "crop_pct": 1, "mean": training.MEAN, "std": training.STD}
MODEL = {"architecture": f"timm:{ARCHITECTURE}", "class_names": scenes.SHAPES, "preprocess": PREPROCESS}
OPTIONS = {"model": MODEL, "encoder": "demo", "facets": FACETS}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (drawn, images) = tmp_path_factory.mktemp("audits"), scenes.generate(200, seed=4)
    for name, model in {"cheat": train_classifier("square", 40), "honest": train_classifier(None, 120)}.items():
        safetensors.torch.save_file(
            {key: value.contiguous() for key, value in model.state_dict().items()}, folder / name
        )
    files = {f"{drawn[at].shape}/{at}.png": encoded(image) for at, image in enumerate(images)}
    (folder / "dataset").write_bytes(zipped(files))
    return folder


@pytest.fixture(scope="module")
def jobs(stack, folder):
    sent = ({"model": folder / name, "dataset": folder / "dataset"} for name in ("cheat", "honest"))
    return [stack.wait(stack.submit(OPTIONS, **parts))["id"] for parts in sent]


def test_a_job_with_no_concepts_is_an_audit_and_the_next_checkpoint_runs_no_encoder(stack, folder, jobs):
    with uace.Client(stack.url) as client:
        cheat, honest = map(client.report, jobs)
        found = cheat.findings[0]
        assert (found.kind, found.concept, found.class_name) == ("reliance", "watermark", "square")
        assert "watermark" not in [entry.concept for entry in honest.findings]
        assert [honest.provenance.cache[kind].misses for kind in ("vocabulary", "image_embeddings")] == [0, 0]
        assert "encoder" not in honest.provenance.seconds
        assert {entry.class_name for entry in client.report(jobs[0], classes=["square"]).findings} == {"square"}

        learnt = client.compare(*jobs).findings[0]
        assert (learnt.concept, "reacts more" in learnt.summary) == ("watermark", True)
        assert client.gate(jobs[0], [found.rule]).verdict == "fail"
        assert client.measurements(jobs[0]).startswith(b"PK")
    here = uace.explain(model=folder / "cheat", dataset=folder / "dataset", options=OPTIONS, progress=False)
    assert [entry.summary for entry in here.report.findings] == [entry.summary for entry in cheat.findings]
    assert f"with {len(cheat.findings)} findings" in repr(here)


def test_the_command_writes_rules_that_the_gate_takes(embedded, folder, tmp_path):
    (tmp_path / "facets.json").write_text(json.dumps({"facets": FACETS}))
    inputs = ["--model", folder / "cheat", "--dataset", folder / "dataset", "--facets", tmp_path / "facets.json"]
    outputs = ["--output", tmp_path / "r.json", "--html", tmp_path / "r.html", "--rules-out", tmp_path / "rules.json"]
    options = json.dumps({"model": MODEL, "encoder": "demo"})
    done = embedded.run("audit", *inputs, *outputs, "--options", options, "--url", embedded.url)
    report = uace.Report.model_validate_json((tmp_path / "r.json").read_bytes())
    assert (done.returncode, f"1. {report.findings[0].summary}" in done.stdout) == (0, True), done.stderr
    assert report.findings[0].summary in embedded.run("report", report.id, "--url", embedded.url).stdout
    gated = embedded.run("gate", report.id, "--rules", tmp_path / "rules.json", "--url", embedded.url, "--json")
    assert (gated.returncode, len(json.loads(gated.stdout)["rules"])) == (
        1,
        sum(bool(entry.rule) for entry in report.findings),
    )


def test_the_page_opens_on_the_findings_with_their_pictures(stack, jobs, tmp_path):
    (tmp_path / "page.html").write_bytes(stack.http.get(f"/explanations/{jobs[0]}/report.html").content)
    with launched() as browser:
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("section").nth(1).get_attribute("id") == "findings"  # After the summary, which lists them.
        pictures = page.locator(".finding").first.locator("img")
        assert pictures.evaluate_all("all => all.map(image => image.naturalWidth)") == [32] * 12
        assert (page.locator(".regions span").count(), errors) == (3 * 9, [])
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
