"""Attributions as jobs of a service, and an image's values under a stored surrogate."""

import numpy as np
import pytest

from benchmarks.servers import until
from tests.support.attributing import SMALL
from tests.support.gating import PROBE
from tests.support.samples import CONCEPTS, TINY_MODEL, parts, problem, refusal, zipped
from uace import Client


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"budget": 63}, "budget_too_small"),
        ({"method": "permutation", "grid": [7, 7], "budget": 1000}, "budget_too_small"),
        ({"method": "kernel", "budget": 3 * 10**6}, "limit_exceeded"),
        ({"grid": [5, 4]}, "invalid_options"),
        ({"grid": [1, 1]}, "invalid_options"),
        ({"value": "marginal"}, "missing_part"),
        ({"target": "kl", "classes": [0]}, "invalid_options"),
        ({"inputs": {"concepts": "sha256:0"}}, "unknown_part"),
        ({"model": TINY_MODEL | {"class_names": ["a", "b", "c"]}, "classes": ["d"]}, "unknown_class"),
    ],
)
def test_what_can_be_refused_at_submission_is(production, tiny_checkpoint, some_scenes, options, code):
    response = production.post(
        SMALL | options, url="/attributions", model=tiny_checkpoint, dataset=zipped(some_scenes(0, 1))
    )
    assert problem(response, 422)["code"] == code


def test_an_attribution_is_a_job_like_any_other(production, tiny_checkpoint, some_scenes, tmp_path):
    given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 2)), "background": zipped(some_scenes(2, 40))}
    for part, content in given.items():
        (tmp_path / part).write_bytes(content)
    with Client(production.url) as client:
        job = client.attribute(**{part: tmp_path / part for part in given}, options=SMALL | {"tags": {"why": "yes"}})
        slow = production.post(SMALL | {"grid": [4, 4]}, url="/attributions", **given).json()
        assert client.cancel(slow["id"]).status == "cancelled"
        assert client.wait(job.id).links.report == f"/attributions/{job.id}/report"
        report = client.attribution(job.id)
        assert [len(image.classes[0].tests) for image in report.images] == [3, 3]
        assert (report.value_function.kind, report.images[0].test_calls) == ("marginal", 3 * 61)
        assert [listed.id for listed in client.jobs(tags="why", kind="attribution")] == [job.id]
        assert list(client.jobs(tags="why")) == []
        assert f'href="/attributions/{job.id}/report.html"' in production.http.get(f"/app/jobs/{job.id}").text
        for path in (
            f"/explanations/{job.id}",
            f"/explanations/{job.id}/report",
            f"/attributions/{production.submit(**parts())}",
        ):
            problem(production.http.get(path), 404)
        client.delete(job.id)
        assert refusal(client.get, job.id).code == "not_found"


def test_jobs_of_any_kind_are_listed_and_polled_together(production, tiny_checkpoint, some_scenes):
    tags = {"tags": {"together": "yes"}}
    explanation = production.submit(tags, **parts())
    given = {"model": tiny_checkpoint, "dataset": zipped(some_scenes(0, 1))}
    attribution = production.post(SMALL | tags, url="/attributions", **given).json()["id"]
    until(lambda: production.http.get(f"/jobs/{attribution}").json()["status"] == "succeeded")
    assert (
        production.http.get(f"/jobs/{attribution}").json() == production.http.get(f"/attributions/{attribution}").json()
    )
    listed = production.http.get("/jobs", params={"tag": "together"}).json()["items"]
    assert [(job["kind"], job["id"]) for job in listed] == [("attribution", attribution), ("explanation", explanation)]
    assert problem(production.http.get("/jobs/none"), 404)["code"] == "not_found"


def test_a_stored_nonlinear_surrogate_gives_an_images_values(stack):
    z = (PROBE.similarities - PROBE.similarities.mean(axis=0)) / PROBE.similarities.std(axis=0)
    logits = np.column_stack([3 * z[:, 0] * z[:, 1], z[:, 2], z[:, 3]])
    options = {"methods": ["tree", "shapnet"], "classes": [0], "method_options": {"tree": {"leading": 4}}}
    with Client(stack.url) as client:
        job_id = client.wait(stack.submit(options, **parts(PROBE, logits=logits))).id
        assert client.report(job_id).methods["tree"].classes[0].interactions[0].concepts == tuple(CONCEPTS[:2])
        row = int(np.abs(np.abs(z[:, :2]) - 1).max(axis=1).argmin())
        for surrogate in options["methods"]:
            answer = client.image(job_id, f"row {row}", surrogate=surrogate, top=2)
            assert answer.surrogate == surrogate
            halves = dict.fromkeys(CONCEPTS[:2], logits[row, 0] / 2)
            assert {one.concept: one.value for one in answer.classes[0].values} == pytest.approx(halves, rel=0.4)
        assert "mlp" in refusal(client.image, job_id, "row 0", surrogate="mlp").detail
