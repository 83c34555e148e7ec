"""Input beyond a limit is refused cheaply, and the API goes on answering other owners."""

import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

import uace
from benchmarks.servers import until
from tests.support.samples import finish, lines, parts
from tests.support.servers import Stack, Submitting
from uace import Options
from uace_service.app import create_app
from uace_service.store import keys

UNDER_A_CAP = r"""
import io, json, resource, sys, time
import psutil
from uace import Options, UaceError
from uace.class_names import parse_class_names
from uace.inputs.annotations import read_annotations
from uace.inputs.concepts import read_concepts
from uace.limits import Limits

cases = json.load(sys.stdin)
cap = psutil.Process().memory_info().vms + 200 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
readers = {
    "options": Options.parse,
    "names": lambda text: parse_class_names(text, "The list"),
    "concepts": lambda text: read_concepts(io.BytesIO(text.encode()), Limits()),
    "table": lambda text: read_annotations(io.BytesIO(text.encode()), [], Limits(), images=["1.png"]),
}
for reader, text in cases:
    started = time.process_time()
    try:
        readers[reader](text)
        print("accepted")
    except UaceError as error:
        print(error.detail)
    print(f"{time.process_time() - started:.2f} s", file=sys.stderr, flush=True)
"""


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def too_large():
    """Yield a reader, a text for it, and what its error must say."""
    rule = {"expect": "relied_on", "concept": "a", "present": [1] * 200_000, "absent": [1] * 200_000}
    yield "options", compact({"model": {"class_names": [1] * 10**6}}), "500,000 values"
    yield "options", compact({"model": {"class_names": [1] * 99_000}}), "Entry 1 of `model.class_names`"
    yield "options", compact({"classes": ["a"] * 400_000}), "at most 100000"
    yield "options", compact({"methods": ["x"] * 400_000}), "Entry 1 of `methods`"
    yield "options", compact({"gates": [rule]}), "Entry 1 of `present`"
    yield "options", compact({"edits": [[]] * 400_000}), "30,000 lists"
    yield "options", compact(dict.fromkeys(range(300_000), 1)), "30,000 keys"
    yield "options", compact(dict.fromkeys(range(30_000), 1)), "Unknown key"
    yield "options", compact({"facets": {key: list(map(str, range(2000))) for key in range(200)}}), "2,000 at most"
    yield "options", '{"name":' + "[" * 21 + "]" * 21 + "}", "20 levels"
    yield "options", '"' + '\\"' * 10**6, "Invalid JSON"
    yield "options", '""' * 2 * 10**6, "500,000 values"
    yield "names", "\n" * 10**6 + "a", "500,000 lines"
    yield "names", "[" + "1+" * 10**6 + "1]", "500,000 brackets"
    yield "concepts", "a\n" * 6 * 10**6, "UACE_MAX_CONCEPTS"
    yield "concepts", "```\n" * 3 * 10**6, "code fences"
    yield "concepts", "a," * 6 * 10**6, "131,072 characters"
    yield "concepts", compact(["a"] * 3 * 10**6), "500,000 values"
    yield "concepts", '["a' + "\u0301" * 10**6 + "\u0316" * 10**6 + '"]', "over 500 characters"
    yield "table", "image,a\n" + "a/" * 16_000 + "1.png,1\n", "4,096 characters"
    yield "table", "image,a\n" + "a/" * 2000 + "1.png,1\n", "100 folders"
    yield "table", "image" + ",ab" * 1_500_000 + "\n", "101,000 columns"
    yield "table", "image,a\n" + "a" * 20 * 10**6, "5,000,000 characters"
    yield "table", "image,a\n1.png," + "a" * 200_000, "131,072 characters"
    yield "table", "image,a\n1.png," + "1" * 130_000 + "x", "no column of a concept"
    yield "table", '{"image":' + "[" * 10**6, "not readable as JSON"


def test_input_beyond_a_limit_gets_a_short_error_under_a_cap_on_memory_and_cpu_time():
    cases = list(too_large())
    sent = json.dumps([case[:2] for case in cases])
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP], input=sent, capture_output=True, text=True)
    print(done.stderr)
    assert done.returncode == 0
    for (*_, wanted), detail in zip(cases, done.stdout.splitlines(), strict=True):
        assert wanted in detail
        assert len(detail) < 400


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("oversized")) as stack:
        yield stack.start(worker=False)


@pytest.mark.parametrize("file_name", [None, "options.json"])
def test_options_over_the_size_limit_get_an_error_that_says_so(api, file_name):
    def post(size):
        options = b'{"name": "padded"' + b" " * (size - 18) + b"}"
        return api.http.post("/explanations", files=parts() | {"options": (file_name, options)})

    assert post(4_000_000).json()["name"] == "padded"
    refused = post(4_000_001)
    assert (refused.status_code, refused.json()["part"]) == (413, "options")
    assert "over the limit of 4,000,000 bytes" in refused.json()["detail"]


def test_the_api_refuses_a_million_class_names_and_a_very_deep_path(api):
    refused = api.post(compact({"model": {"class_names": [1] * 10**6}}), **parts()).json()
    assert (refused["status"], refused["code"]) == (422, "invalid_options")
    labels = lines(["image,label", "a/" * 16_000 + "1.png,cat"])
    refused = api.post(labels=labels, **parts(images=[f"{at}.png" for at in range(120)])).json()
    assert (refused["status"], refused["code"]) == (422, "invalid_labels")


def test_endless_headers_are_cut_off(api):
    def send_32_megabytes(connection):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Padding: ")
        for _ in range(320):
            connection.sendall(b"a" * 100_000)

    with socket.create_connection(("127.0.0.1", api.port), timeout=30) as connection, pytest.raises(ConnectionError):
        send_32_megabytes(connection)
    assert api.http.get("/healthz", headers={"X-Padding": "a" * 50_000}).is_success


def test_another_owner_is_answered_while_a_flood_of_options_is_being_parsed(backend, monkeypatch):
    """Ann's 45 requests are held in the parser. They would block the event loop, or fill the pool of 40 threads."""
    headers = {owner: {"Authorization": f"Bearer {keys.create(backend.db, owner)}"} for owner in ("ann", "bob")}
    job_id = finish(backend, owner="bob", **parts())
    parse, held, go_on = Options.parse, [], threading.Event()

    def slow_parse(text):
        if "flood" in text:
            held.append(text)
            assert go_on.wait(60)
        return parse(text)

    monkeypatch.setattr(Options, "parse", slow_parse)
    backend.broker.declare()
    client = Submitting()
    with TestClient(create_app(backend)) as client.http, ThreadPoolExecutor(45) as pool:
        flood = [pool.submit(client.post, {"flood": at}, headers["ann"]) for at in range(45)]
        until(lambda: len(held) >= 2)
        assert client.http.get(f"/jobs/{job_id}", headers=headers["bob"]).json()["status"] == "succeeded"
        assert client.post({}, headers["bob"], **parts()).status_code == 202
        assert (len(held), any(request.done() for request in flood)) == (2, False)
        go_on.set()
        assert {request.result().status_code for request in flood} == {422}


def test_a_stored_job_beyond_the_limits_still_opens(api, monkeypatch, tmp_path):
    deep = [f"{'a/' * 2100}{at}.png" for at in range(120)]
    many = Options(classes=[0]).model_copy(update={"classes": [0] * 100_001})
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("uace.inputs.activations.checked_path", lambda name, _: name)
        earlier_release.setattr(Options, "parse", lambda _: many)
        job_id = finish(api.backend, **parts(images=deep))
        for part, content in parts(images=deep).items():
            (tmp_path / part).write_bytes(content)
        files = {part: tmp_path / part for part in parts()}
        uace.explain(**files).save(tmp_path / "result.uace")

    rule = {"expect": "positive", "class": "plane", "concept": "wing", "present": ["1.png"], "absent": ["2.png"]}
    assert len(api.report(job_id)["provenance"]["options"]["classes"]) == 100_001
    for page in ("/explanations/{}/report.html", "/explanations/{}/images/1.png", "/app/jobs/{}", "/app/jobs/{}/rules"):
        assert api.http.get(page.format(job_id)).is_success, page
    verdict = api.http.post(f"/explanations/{job_id}/gate", json={"rules": [rule]}).json()["verdict"]
    loaded = uace.load(tmp_path / "result.uace")
    assert len(loaded.report.provenance.options["classes"]) == 100_001
    assert loaded.gate([rule]).verdict == verdict
