"""The Python client."""

import io
import os
import subprocess
import sys

import httpx
import pandas
import pytest

from tests.support.samples import CONCEPTS, TINY_MODEL, parts, planted, refusal
from uace import Client, Rule


@pytest.fixture
def requests(monkeypatch):
    """Each request's method and size. A function in `faults` meets the next answer to a POST."""

    class Seen(list):
        faults = []  # noqa: RUF012

    seen, send = Seen(), httpx.HTTPTransport.handle_request

    def handle(transport, request):
        seen.append((request.method, int(request.headers.get("content-length", 0))))
        response = send(transport, request)
        return seen.faults.pop()(response) if request.method == "POST" and seen.faults else response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    return seen


def test_a_folder_is_sent_once_whatever_its_dates(embedded, pictures, tiny_checkpoint, tmp_path, requests):
    (tmp_path / "model").write_bytes(tiny_checkpoint)
    given = {"model": tmp_path / "model", "dataset": pictures, "options": {"model": TINY_MODEL, "encoder": "demo"}}
    with Client(embedded.url) as client:
        first = client.submit(**given, concepts=["red", "dots, or spots"])
        for path in pictures.rglob("*"):
            os.utime(path, (0, 0))
        second = client.submit(**given, concepts=["red", "blue"])
        sizes, stages = [size for method, size in requests if method == "POST"], []
        assert sizes[0] > sum(path.stat().st_size for path in pictures.rglob("*.png")) > 1000 > sizes[1]
        client.wait(second.id, on_progress=lambda job: stages.append(job.progress.stage))
        reports = [client.report(client.wait(job.id).id) for job in (first, second)]
    assert stages
    assert reports[0].provenance.inputs["dataset"] == reports[1].provenance.inputs["dataset"]
    assert [concept.name for concept in reports[0].concepts] == ["red", "dots, or spots"]
    assert reports[1].provenance.images.used == 40


def test_a_lost_answer_is_retried_and_makes_no_second_job(embedded, tmp_path, requests):
    def lose(response):
        response.close()
        raise httpx.ReadError("lost")

    (tmp_path / "a.npz").write_bytes(parts(planted(seed=11))["activations"])
    requests.faults[:] = [lose, lambda response: response.close() or httpx.Response(503, headers={"Retry-After": "0"})]
    with Client(embedded.url) as client:
        job = client.submit(activations=tmp_path / "a.npz", concepts=CONCEPTS, options={"tags": {"lost": "yes"}})
        assert [method for method, _ in requests].count("POST") == 3
        assert [listed.id for listed in client.jobs(tags="lost=yes")] == [job.id]
        client.wait(job.id)
        frame = client.report(job.id, top="all").to_dataframe()
        kinds = {"beats_decoys": "boolean", "driver": "Int64"}
        from_csv = pandas.read_csv(io.BytesIO(client.export(job.id, "csv")), dtype=kinds)
        pandas.testing.assert_frame_equal(frame, from_csv, check_dtype=False)
        assert frame[frame["rank"] == 1].concept.tolist() == CONCEPTS[:3]
        rule = Rule.model_validate({"class": "plane", "concept": "wing", "expect": "positive"})
        assert client.gate(job.id, [rule]).verdict == "pass"
        assert refusal(client.get, "").code == refusal(client.get, "../artifacts").code == "not_found"


def libraries_after(code):
    script = f"import sys; {code}; print(*{{name.partition('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_api_starts_without_the_libraries_that_only_some_requests_need():
    loaded = libraries_after("import uace.cli, uace_service.operations, uace_service.server")
    assert "fastapi" in loaded
    assert not {"alembic", "httpx", "PIL", "fontTools"} & loaded


def test_the_client_and_the_command_import_no_heavy_library():
    loaded = libraries_after("import uace, uace.cli; uace.Client('http://127.0.0.1')")
    assert {"httpx", "pydantic", "typer", "rich"} <= loaded
    assert not {"torch", "numpy", "pandas", "fastapi", "sqlalchemy", "celery"} & loaded
