"""Jobs over HTTP while a real worker runs them, on both stacks."""

import uuid

import numpy as np
import pytest

from benchmarks.servers import until
from tests.support.samples import CONCEPTS, TINY_MODEL, parts, problem, slow_job, zipped
from tests.support.servers import gone
from uace import Client, UaceError

PARTS = parts()


def test_a_job_from_submission_to_deletion(stack):
    response = stack.post({"name": "<b>nightly</b>", "tags": {"commit": "4f2a"}}, **PARTS)
    assert response.status_code == 202
    assert response.headers["retry-after"]
    assert response.headers["location"] == response.json()["links"]["self"]
    assert (response.json()["status"], response.json()["attempt"]) == ("queued", 0)

    job = stack.wait(response.json()["id"])
    assert (job["status"], job["attempt"], job["error"], job["name"]) == ("succeeded", 1, None, "<b>nightly</b>")
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert "retry-after" not in stack.http.get(job["links"]["self"]).headers
    report = stack.report(job["id"])
    assert [entry["importances"][0]["concept"] for entry in report["methods"]["uace"]["classes"]] == CONCEPTS[:3]
    assert report["provenance"]["options"]["method_options"]["uace"]["kappa"] == 0.02
    assert report["provenance"]["versions"]["numpy"] == np.__version__
    assert problem(stack.http.post(job["links"]["cancel"]), 409)["code"] == "already_finished"

    assert stack.http.delete(job["links"]["self"]).status_code == 204
    for link in ("self", "report"):
        problem(stack.http.get(job["links"][link]), 404)


def test_cancelling_listing_and_paging(stack):
    run = str(uuid.uuid4())
    running = stack.submit(**slow_job())
    stack.wait(running, lambda job: job["progress"]["stage"] == "estimating")
    (child,) = stack.children()
    queued = [stack.submit({"tags": {"run": run, "odd": f"a=b' {at % 2}"}}, **PARTS) for at in range(5)]
    assert problem(stack.http.get(f"/explanations/{running}/report"), 409)["code"] == "report_not_ready"

    def listed(**params):
        page = stack.http.get("/explanations", params=params).json()
        return [job["id"] for job in page["items"]], page["next_cursor"]

    first, cursor = listed(tag=f"run={run}", limit=3)
    assert (first, listed(tag=f"run={run}", limit=3, cursor=cursor)) == (queued[:1:-1], (queued[1::-1], None))
    assert listed(tag=[f"run={run}", "odd=a=b' 1"])[0] == [queued[3], queued[1]]
    assert listed(status="running")[0] == [running]

    for job_id in (*queued[:4], running, running):
        assert stack.http.post(f"/explanations/{job_id}/cancel").json()["status"] == "cancelled"
    until(lambda: gone(child), seconds=20)
    assert stack.wait(queued[4])["status"] == "succeeded"
    assert stack.job(queued[0])["attempt"] == 0


def test_bad_input_fails_its_job_once_and_harms_no_other(production, tiny_checkpoint, scene_files):
    options = {"model": TINY_MODEL | {"architecture": "timm:resnet18"}, "encoder": "demo"}
    bad = production.submit(options, model=tiny_checkpoint, dataset=zipped(scene_files), concepts=b"red")
    good = production.submit(**PARTS)
    with Client(production.url) as client, pytest.raises(UaceError, match="does not fit timm:resnet18") as caught:
        client.wait(bad)
    assert (caught.value.code, caught.value.part, production.job(bad)["attempt"]) == ("invalid_model", "model", 1)
    assert "does not fit" in problem(production.http.get(f"/explanations/{bad}/report"), 409)["detail"]
    assert production.wait(good)["status"] == "succeeded"
