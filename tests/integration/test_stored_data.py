"""Data from an earlier release opens whole. The fixtures are never regenerated; add a folder instead."""

import io
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import psycopg
import pytest

from tests.support.samples import ROOT
from tests.support.servers import Stack


def assert_contains(now, then):
    """Later releases may add fields, but every stored one keeps its value."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_contains(now[key], value)
    elif isinstance(then, list):
        for new, old in zip(now, then, strict=True):
            assert_contains(new, old)
    else:
        assert now == then


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("fixture", sorted((ROOT / "tests/fixtures").glob("schema-*")), ids=lambda path: path.name)
def test_a_stored_database_opens_and_its_queued_job_runs(tmp_path, request, fixture, database):
    dump, then = (fixture / f"{database}.sql").read_text(), json.loads((fixture / f"{database}.json").read_text())
    with Stack(tmp_path, request.getfixturevalue("postgres") if database == "postgres" else None) as stack:
        shutil.copytree(fixture / "files", tmp_path / "data/files")
        if database == "postgres":
            with psycopg.connect(stack.settings["database_url"]) as connection:
                connection.execute(dump)
        else:
            with closing(sqlite3.connect(tmp_path / "data/uace.db")) as connection:
                connection.executescript(dump)
        stack.start()
        for report in (then["report"], *then.get("other_reports", [])):
            assert_contains(stack.report(report["id"]), report)
        assert_contains(stack.http.get("/explanations").json()["items"][-len(then["jobs"]) :], then["jobs"])
        assert stack.wait(then["queued"])["status"] == "succeeded"
        if attribution := then.get("attribution"):
            assert_contains(stack.http.get(f"/attributions/{attribution['id']}/report").json(), attribution)
        rules = [{"class": "plane", "concept": "wing", "expect": "negative"}]
        answer = stack.http.post(f"/explanations/{then['report']['id']}/gate", json={"rules": rules}).json()
        assert answer.get("verdict", answer.get("code")) == ("fail" if attribution else "measurements_missing")
        rules = [{"concept": "wing", "expect": "not_relied_on"}, {"expect": "accurate", "min_accuracy": 0.5}]
        answer = stack.http.post(f"/explanations/{then['report']['id']}/gate", json={"rules": rules}).json()
        lacks_labels = ["Send `labels`" in rule["reason"] for rule in answer["rules"]]
        assert lacks_labels == [not then["report"].get("performance")] * 2
        if attribution:
            compared = stack.http.get(f"/explanations/{then['queued']}/compare/{then['report']['id']}").json()
            assert [entry["what"] for entry in compared["differences"] if "method_options.tree" in entry["what"]] == []
        if fixture.name == "schema-6":
            assert_removed_rules_are_shown_and_not_run(stack, then)
        if fixture.name == "schema-3-copy":
            assert_an_older_job_has_what_was_added(stack, then)


def assert_an_older_job_has_what_was_added(stack, then):
    """Of the two passes, one rests on an assumption. That job reported, and so kept, the classes 0 and 2."""
    assumed, other = then["report"]["id"], then["jobs"][0]["id"]
    assert "shows 'sky'" in stack.report(assumed)["gate"]["assumption"]
    assert stack.job(assumed)["assumption"].startswith("assuming that")
    assert (stack.job(other)["verdict"], stack.job(other)["assumption"]) == ("pass", None)
    found = np.load(io.BytesIO(stack.http.get(f"/explanations/{assumed}/measurements.npz").content))
    assert np.isnan(found["logits"]).any(axis=0).tolist() == [False, True, False]


def assert_removed_rules_are_shown_and_not_run(stack, then):
    trusting, (failed, doubtful) = then["report"]["id"], then["other_reports"]
    error = stack.wait(then["queued_with_a_removed_rule"])["error"]
    assert (error["code"], "`not_relied_on`" in error["detail"]) == ("invalid_options", True)
    for job_id in (trusting, failed["id"]):
        for path in (f"/explanations/{job_id}/report.html", f"/app/jobs/{job_id}", f"/app/new?from={job_id}"):
            assert stack.http.get(path).status_code == 200
        assert "not_relied_on" in stack.http.get(f"/app/jobs/{job_id}/rules").raise_for_status().text
    assert "assuming that" in stack.http.get(f"/app/jobs/{trusting}").text
    assert stack.http.get(f"/explanations/{failed['id']}/repair.safetensors").status_code == 200

    rules = [{"concept": "mirror", "expect": "not_relied_on"}]
    answer = stack.http.post(f"/explanations/{doubtful['id']}/gate", json={"rules": rules}).json()
    assert [doubt["code"] for doubt in answer["doubts"]] == ["accuracy_near_chance", "preprocessing_assumed"]
