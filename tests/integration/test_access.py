"""Keys, owners, and who may reach a service that has none."""

import hashlib
import socket

import pytest

from tests.support.samples import parts, problem
from tests.support.servers import Stack

PARTS = parts()


@pytest.fixture(scope="module")
def locked(tmp_path_factory, postgres):
    """An API with no worker, two owners' keys, and a job from before there were any."""
    with Stack(tmp_path_factory.mktemp("locked"), postgres, max_queued_jobs=2) as stack:
        stack.start(worker=False).submit(**PARTS)
        stack.keys = {owner: stack.run("keys", "create", owner).stdout.strip() for owner in ("ann", "bob", "operator")}
        yield stack


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_route_but_health_needs_a_key(locked):
    for path, operations in locked.http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            for headers in ({}, bearer("uace_wrong"), bearer(locked.keys["ann"][:-1])):
                response = locked.http.request(method, path.replace("{id}", "x"), headers=headers)
                assert response.status_code == (200 if path in ("/healthz", "/readyz") else 401), path
    assert response.status_code == 200 or response.headers["www-authenticate"] == "Bearer"


def test_only_the_operator_reads_the_metrics(locked):
    assert problem(locked.http.get("/metrics", headers=bearer(locked.keys["ann"])), 403)["code"] == "operator_only"
    assert "uace_queue_depth" in locked.http.get("/metrics", headers=bearer(locked.keys["operator"])).text


def test_the_key_is_checked_before_the_body_is_read(locked):
    with socket.create_connection(("127.0.0.1", locked.port), timeout=20) as connection:
        head = "POST /explanations HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\n"
        connection.sendall(f"{head}Content-Length: 999999999\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


def test_one_owners_jobs_and_files_do_not_exist_for_another(locked):
    ann, bob = (bearer(locked.keys[owner]) for owner in ("ann", "bob"))
    job = locked.post(headers=ann, **PARTS).json()["links"]
    artifact_id = f"sha256:{hashlib.sha256(PARTS['activations']).hexdigest()}"
    artifact = f"/artifacts/{artifact_id}"
    for method, url in [
        ("GET", job["self"]),
        ("GET", job["report"]),
        ("POST", job["cancel"]),
        ("DELETE", job["self"]),
        ("HEAD", artifact),
        ("DELETE", artifact),
    ]:
        assert locked.http.request(method, url, headers=bob).status_code == 404
    by_hash = locked.post({"inputs": {"activations": artifact_id}}, bob, concepts=PARTS["concepts"])
    assert problem(by_hash, 422)["code"] == "unknown_artifact"
    assert locked.http.get("/explanations", headers=bob).json()["items"] == []

    bobs = locked.post(headers=bob, **PARTS).json()["links"]
    locked.http.delete(bobs["self"], headers=bob)
    assert locked.http.head(artifact, headers=ann).status_code == 200
    assert [item["status"] for item in locked.http.get("/explanations", headers=ann).json()["items"]] == ["queued"]


def test_retries_the_queue_limit_and_revocation(locked):
    key = locked.run("keys", "create", "cy").stdout.strip()
    once = bearer(key) | {"Idempotency-Key": "nightly 1"}
    first = locked.post(headers=once, **PARTS).json()["id"]
    assert problem(locked.post({"seed": 1}, once, **PARTS), 422)["code"] == "idempotency_key_reused"
    assert locked.post(headers=bearer(key), **PARTS).status_code == 202
    full = locked.post(headers=bearer(key), **PARTS)
    assert (problem(full, 429)["code"], full.headers["retry-after"]) == ("queue_full", "30")
    assert locked.post(headers=once, **PARTS).json()["id"] == first

    _, key_id, secret = key.split("_")
    with locked.backend.db.connect() as connection:
        assert secret not in str(connection.exec_driver_sql("SELECT * FROM api_keys").all())
    assert locked.run("keys", "revoke", key_id).returncode == 0
    problem(locked.http.get("/explanations", headers=bearer(key)), 401)
    assert [line.split()[-1] for line in locked.run("keys", "list").stdout.splitlines()] == [
        "active",
        "active",
        "active",
        "revoked",
    ]


def test_without_keys_the_service_stays_on_loopback(tmp_path):
    with Stack(tmp_path) as stack:
        refused = stack.run("serve", "--host", "0.0.0.0", "--port", "0")
    assert refused.returncode == 2
    assert "--allow-anonymous" in refused.stderr


def test_without_keys_other_sites_are_refused(embedded):
    for headers in ({"Origin": "https://example.org"}, {"Host": "example.org"}):
        assert problem(embedded.post(headers=headers, **PARTS), 403)["code"] == "forbidden_origin"
    assert embedded.http.get("/explanations", headers={"Origin": embedded.url}).status_code == 200


@pytest.mark.parametrize(("setting", "status"), [("allow_anonymous", 200), ("require_keys", 401)])
def test_the_two_ways_to_serve_a_network_before_any_key(tmp_path, setting, status):
    with Stack(tmp_path, **{setting: True}) as stack:
        assert stack.start(worker=False).http.get("/explanations", headers={"Host": "uace.test"}).status_code == status
