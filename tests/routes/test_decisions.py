"""Gates, comparisons and exports over HTTP. A job's result file gives the same answers as the service."""

import io

import numpy as np
import pytest

import uace
from tests.support.gating import confounded, rule
from tests.support.samples import TINY_MODEL, problem, zipped

RULES = [rule("not_relied_on", "*", "sky"), {"expect": "accurate", "min_accuracy": 0.5}]


@pytest.fixture(scope="module")
def jobs(stack):
    """The ids of an honest model's job, and of one whose model uses the sky."""
    options = {"methods": ["uace", "ycbm", "skit", "tree"], "repair": {"concept": "sky"}}
    cases = (confounded(reliance, together=0.6) for reliance in (0, 4))
    return [stack.wait(stack.submit(options, **case.parts, annotations=case.marks))["id"] for case in cases]


def downloaded(stack, job_id, folder):
    (path := folder / f"{job_id}.uace").write_bytes(stack.http.get(f"/explanations/{job_id}/result.uace").content)
    return uace.load(path)


def test_a_gate_passes_the_honest_model_alone_and_is_kept_only_if_asked(stack, jobs):
    def verdict(job_id, **params):
        return stack.http.post(f"/explanations/{job_id}/gate", json={"rules": RULES}, params=params).json()["verdict"]

    assert [verdict(job_id) for job_id in jobs] == ["pass", "fail"]
    assert stack.job(jobs[1])["verdict"] is None
    assert verdict(jobs[1], keep=True) == stack.job(jobs[1])["verdict"] == "fail"
    assert problem(stack.http.post(f"/explanations/{jobs[0]}/gate", json={"rules": []}), 422)["code"] == "invalid_rules"


def test_a_result_file_answers_as_the_service_does(stack, jobs, tmp_path):
    honest, cheat = (downloaded(stack, job_id, tmp_path) for job_id in jobs)
    route = f"/explanations/{jobs[1]}"
    assert cheat.report == uace.Report.model_validate(stack.report(jobs[1]))
    rules = [*RULES, rule("unchanged", concept="sky", baseline=jobs[0])]
    served = stack.http.post(f"{route}/gate", json={"rules": rules})
    assert cheat.gate(rules, baseline=honest) == uace.Gate.model_validate_json(served.content)
    comparison = uace.Comparison.model_validate_json(stack.http.get(f"{route}/compare/{jobs[0]}").content)
    assert (cheat.compare(honest), comparison.reliance_changes[0].concept) == (comparison, "sky")

    cheat.save(tmp_path / "report.csv")
    assert (tmp_path / "report.csv").read_bytes() == stack.http.get(f"{route}/report.csv").content
    cheat.save(tmp_path / "values.npz")
    np.testing.assert_equal(
        dict(np.load(tmp_path / "values.npz")),
        dict(np.load(io.BytesIO(stack.http.get(f"{route}/measurements.npz").content))),
    )
    assert problem(stack.http.get("/explanations/none/result.uace"), 404)["code"] == "not_found"


def test_a_result_file_keeps_an_audits_findings_edits_and_pictures(stack, tiny_checkpoint, scene_files, tmp_path):
    options = {"model": TINY_MODEL | {"class_names": ["circle", "square", "triangle"]}, "encoder": "demo"}
    job_id = stack.submit(options, model=tiny_checkpoint, dataset=zipped(scene_files))
    report = uace.Report.model_validate(stack.report(job_id))
    audit = downloaded(stack, job_id, tmp_path)
    assert (audit.report, len(report.edits) > 0) == (report, True)
    audit.save(tmp_path / "report.html")
    page = stack.http.get(f"/explanations/{job_id}/report.html").text
    assert (tmp_path / "report.html").read_text().count("data:image/jpeg") == page.count("data:image/jpeg") > 0
