"""The HTTP contract."""

import hashlib
import json
import math

import numpy as np
import pytest

from tests.support.samples import CONCEPTS, lines, parts, planted, problem

PARTS = parts()


@pytest.fixture(scope="module")
def finished(stack):
    """A job with two constant concepts, which tie, and a class that nothing explains."""
    probe = planted()
    similarities = np.hstack([probe.similarities, np.full((120, 2), 0.2)])
    logits = np.column_stack([probe.logits[:, 0], -probe.logits[:, 1], np.random.default_rng(1).normal(size=120)])
    given = parts(
        names=[*CONCEPTS, "Zebra", "ant"], similarities=similarities, logits=logits, class_names=["plane", "2", "noise"]
    )
    return stack.wait(stack.submit(**given))


def classes(stack, job, **params):
    return stack.report(job["id"], **params)["methods"]["uace"]["classes"]


def test_importances_are_consistent(stack, finished):
    explained, _, unexplained = classes(stack, finished)
    entries = explained["importances"]
    assert [entry["rank"] for entry in entries] == list(range(1, 9))
    assert entries == sorted(entries, key=lambda entry: (-entry["score"], entry["concept"].lower()))
    assert [entry["concept"] for entry in entries if entry["score"] == 0] == ["ant", "Zebra"]
    for entry in entries:
        deviation = math.sqrt(entry["variance"])
        low, high = entry["credible_interval"]
        assert entry["score"] == pytest.approx(entry["mean"] / deviation)
        assert (entry["mean"] - low, high - entry["mean"]) == pytest.approx((1.95996 * deviation,) * 2, rel=1e-5)
        assert entry["significant"] == (low > 0 or high < 0)
    assert not unexplained["explained"]
    keys = ("mean", "score", "variance", "credible_interval", "significant", "selected")
    assert {tuple(entry[key] for key in keys) for entry in unexplained["importances"]} == {
        (0, 0, None, None, False, False)
    }


def test_report_filters_keep_ranks(stack, finished):
    (negative,) = classes(stack, finished, top=1, class_index=1)
    assert (negative["total"], negative["truncated"]) == (8, True)
    assert [(entry["concept"], entry["rank"]) for entry in negative["importances"]] == [("wheel", 8)]
    chosen = classes(stack, finished, concept=["WHEEL", "ant"], method="uace", **{"class": ["plane", "1"]})
    assert [(entry["index"], entry["total"], entry["truncated"]) for entry in chosen] == [(0, 2, False), (1, 2, False)]
    assert chosen[1]["importances"][-1] == negative["importances"][0]


@pytest.mark.parametrize(
    ("query", "code", "says"),
    [
        ("class=plain", "unknown_class", "'plane'"),
        ("class=7", "unknown_class", "index 7"),
        ("class=2", "ambiguous_class", "class_index"),
        ("concept=wheels", "unknown_concept", "'wheel'"),
        ("concept=%00", "unknown_concept", "has no"),
        ("method=lime", "unknown_method", "'uace'"),
        ("top=0", "invalid_parameter", "top"),
    ],
)
def test_bad_report_filters(stack, finished, query, code, says):
    error = problem(stack.http.get(f"{finished['links']['report']}?{query}"), 422)
    assert (error["code"], error["part"]) == (code, query.partition("=")[0])
    assert says in error["detail"]


@pytest.mark.parametrize(
    ("options", "given", "code", "part"),
    [
        ("{nope", PARTS, "invalid_options", "options"),
        ({"method": ["uace"]}, PARTS, "invalid_options", "options"),
        ({"method_options": {"uace": {"kappa": 2}}}, PARTS, "invalid_options", "options"),
        ({"name": "a\0b"}, PARTS, "invalid_options", "options"),
        ({"prompt": "a photo"}, PARTS, "invalid_options", "options"),
        ({"model": {"class_names": ["one"]}}, PARTS, "invalid_options", "options"),
        ({"classes": ["dog"]}, PARTS, "unknown_class", "options"),
        ({"classes": [-1]}, PARTS, "unknown_class", "options"),
        ({"encoder": "hf-hub:someone/clip"}, PARTS, "unknown_encoder", "options"),
        ({"concept_source": "annotations"}, PARTS, "missing_part", "annotations"),
        ({}, {"concepts": PARTS["concepts"]}, "missing_part", "model"),
        ({}, {"activations": PARTS["activations"]}, "missing_part", "concepts"),
        ({}, parts(similarities=None), "missing_part", "dataset"),
        ({"methods": ["uace", "simple"]}, PARTS, "missing_part", "annotations"),
        ({"methods": ["tcav"]}, PARTS, "invalid_activations", "activations"),
        ({"methods": ["tcav"], "model": {"layer": "layer3"}}, PARTS, "missing_part", "model"),
        ({}, PARTS | {"examples": b"x"}, "conflicting_parts", "examples"),
        ({}, PARTS | {"model": b"x"}, "conflicting_parts", "activations"),
        ({}, PARTS | {"annotation": b"x"}, "unknown_part", "annotation"),
        ({}, PARTS | {"concepts": b""}, "invalid_concepts", "concepts"),
        ({}, PARTS | {"concepts": lines(CONCEPTS[1:])}, "invalid_activations", "activations"),
        ({}, parts(planted(n=4)), "too_few_images", "activations"),
        ({"inputs": {"dataset": "sha256:" + "0" * 64}}, PARTS, "unknown_artifact", "dataset"),
        ({"inputs": {"dataset": "/etc/passwd"}}, PARTS, "invalid_options", "options"),
        ({"inputs": {"dataset": "s3://bucket/key"}}, PARTS, "input_not_allowed", "dataset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_at_submission_leave_no_job(app, options, given, code, part):
    before = app.http.get("/explanations").json()["items"]
    error = problem(app.post(options, **given), 422)
    assert (error["code"], error["part"]) == (code, part)
    assert len(app.http.get("/explanations").json()["items"]) == len(before)


def test_every_error_is_a_problem_document(stack):
    problem(stack.http.get("/nothing"), 404)
    problem(stack.http.get("/explanations/%00"), 404)
    problem(stack.http.put("/explanations"), 405)
    problem(stack.http.post("/explanations", json={}), 415)
    problem(stack.http.post("/explanations", content=b"x", headers={"content-type": "multipart/form-data"}), 400)
    problem(stack.http.get("/explanations?tag=%00"), 422)
    forgot_the_at_sign = stack.http.post("/explanations", files={"concepts": (None, "concepts.txt")})
    assert "-F concepts=@" in problem(forgot_the_at_sign, 422)["detail"]


def test_artifacts_stand_in_for_parts(stack):
    content = parts(planted(seed=41))["activations"]
    artifact_id = f"sha256:{hashlib.sha256(content).hexdigest()}"
    assert stack.http.head(f"/artifacts/{artifact_id}").status_code == 404
    assert stack.http.post("/artifacts", files={"file": ("../../x", content)}).json()["id"] == artifact_id
    assert stack.http.head(f"/artifacts/{artifact_id}").status_code == 200

    options = json.dumps({"inputs": {"activations": artifact_id}}).encode("utf-16")
    job = stack.http.post("/explanations", files={"options": options, "concepts": PARTS["concepts"]}).json()
    assert stack.report(job["id"])["provenance"]["inputs"]["activations"] == artifact_id
    problem(stack.http.delete(f"/artifacts/{artifact_id}"), 409)
    stack.http.delete(job["links"]["self"])
    assert stack.http.delete(f"/artifacts/{artifact_id}").status_code == 204
    assert stack.http.head(f"/artifacts/{artifact_id}").status_code == 404


def test_health_and_encoders(stack):
    assert stack.http.get("/readyz").json() == {"status": "ok"}
    encoders = stack.http.get("/encoders").json()["items"]
    assert [(encoder["name"], encoder["default"]) for encoder in encoders] == [
        ("siglip-b-16", True),
        ("clip-vit-b-32", False),
        ("demo", False),
    ]


def test_methods_side_by_side_with_drivers_and_agreement(stack):
    probe = planted()
    twin = probe.similarities[:, [0]] + np.random.default_rng(0).normal(0, 0.002, (120, 1))
    given = parts(
        names=[*CONCEPTS, "aerofoil"], similarities=np.hstack([probe.similarities, twin]), head_weight=np.eye(3, 16)
    )
    job_id = stack.submit({"methods": ["ycbm", "uace", "tcav"]}, **given)
    report = stack.report(job_id, class_index=0)
    lasso, posterior, tcav = (method["classes"][0] for method in report["methods"].values())
    point = lasso["importances"][0]
    assert point["score"] == point["mean"]
    assert [point[key] for key in ("variance", "credible_interval", "significant", "effect")] == [None] * 4
    assert report["methods"]["tcav"]["fidelity"] is None
    assert tcav["importances"][0]["credible_interval"] is None

    assert (lasso["drivers"], posterior["drivers"][0]["concepts"][0], posterior["groups"]) == (None, "wing", [])
    assert (posterior["headline"][0]["concept"], posterior["headline"][0]["driver"]) == ("wing", 1)
    wing = next(entry for entry in posterior["importances"] if entry["concept"] == "wing")
    assert wing["effect"] == pytest.approx(np.corrcoef(probe.similarities[:, 0], probe.logits[:, 0])[0, 1])
    assert wing["effect_interval"][0] < wing["effect"] < wing["effect_interval"][1]
    assert [pair["methods"] for pair in report["agreement"]] == [["ycbm", "uace"], ["ycbm", "tcav"], ["uace", "tcav"]]
    untestable = parts(similarities=probe.similarities * [1, 1, 1, 1, 1, 0], head_weight=np.eye(3, 16))
    methods = stack.report(stack.submit({"methods": ["tcav"]}, **untestable), concept="whisker")["methods"]
    assert [methods["tcav"]["classes"][0]["importances"][0][key] for key in ("variance", "p_value")] == [None, None]
    filtered = stack.report(job_id, method="uace", concept="fur")
    assert list(filtered["methods"]) == ["uace"]
    assert filtered["methods"]["uace"]["classes"][0]["headline"] == posterior["headline"]
