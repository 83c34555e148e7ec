"""Waiting, webhooks, metrics and logs."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families
from standardwebhooks import Webhook, WebhookVerificationError

from benchmarks.servers import until
from tests.support.samples import parts, problem, refusal, slow_job
from tests.support.servers import Stack
from uace_service.settings import ServiceSettings
from uace_service.store.database import now
from uace_service.store.tables import jobs

SECRETS = [f"whsec_{base64.b64encode(bytes([byte]) * 32).decode()}" for byte in (1, 2)]


@pytest.fixture(scope="module")
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.seen.append((self.path, dict(self.headers), body))
            self.send_response(server.answers.get(self.path, 204))
            self.send_header("Location", "/redirected")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answers, server.host = [], {}, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def service(tmp_path_factory, postgres, receiver):
    settings = {"webhook_hosts": receiver.host, "webhook_secret": ",".join(SECRETS)}
    with Stack(tmp_path_factory.mktemp("hooks"), postgres, {"NO_PROXY": "127.0.0.1"}, **settings) as stack:
        yield stack.start()


def metrics(stack):
    families = text_string_to_metric_families(stack.http.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_webhook_is_signed_and_retried_from_the_database_without_following_redirects(service, receiver):
    receiver.answers["/hook"] = 307
    rules = [{"class": "plane", "concept": "wing", "expect": "important"}]
    job_id = service.submit({"webhook": f"http://{receiver.host}/hook", "gates": rules}, **parts())
    state = service.wait(job_id, lambda job: job["webhook"]["attempts"])["webhook"]
    assert (state["status"], "307" in state["error"]) == ("pending", True)

    service.api.kill()
    service.api.wait()
    del receiver.answers["/hook"]
    with service.backend.db.begin() as connection:
        connection.execute(sa.update(jobs).where(jobs.c.id == job_id).values(webhook_due_at=now()))
    service.api = service.start_api()
    service.wait(job_id, lambda job: job["webhook"]["status"] == "delivered")
    assert {(path, headers["webhook-id"]) for path, headers, _ in receiver.seen} == {("/hook", f"msg_{job_id}")}
    own, others = (service.run("keys", "webhook-secret", owner).stdout.split() for owner in ("local", "bob"))
    assert len({*own, *others, *SECRETS}) == 6
    with pytest.raises(WebhookVerificationError):
        Webhook(others[0]).verify(receiver.seen[-1][2], receiver.seen[-1][1])
    for secret in (*SECRETS, *own):
        event = Webhook(secret).verify(receiver.seen[-1][2], receiver.seen[-1][1])
        assert (event["type"], event["data"]["id"], event["data"]["verdict"]) == (
            "explanation.succeeded",
            job_id,
            "pass",
        )
    assert "webhook" not in service.report(job_id)["provenance"]["options"]


def test_only_listed_hosts_are_accepted(service, receiver, monkeypatch):
    for url in ("", "http://127.0.0.1/", f"ftp://{receiver.host}/", f"http://{receiver.host}@localhost/", "http://[/"):
        assert problem(service.post({"webhook": url}, **parts()), 422)["code"] == "webhook_not_allowed"
    monkeypatch.setenv("UACE_WEBHOOK_HOSTS", "ci.example")
    assert "UACE_WEBHOOK_SECRET" in refusal(ServiceSettings.load).detail


def test_waiting_metrics_and_logs_follow_a_job(service, receiver):
    before, receiver.answers["/gone"] = metrics(service), 410
    answer = service.post({}, {"Prefer": "respond-async, wait=1000", "X-Request-ID": "build-7"}, **parts())
    assert (answer.status_code, answer.json()["status"]) == (202, "succeeded")
    assert (answer.headers["Preference-Applied"], answer.headers["X-Request-ID"]) == ("wait=60", "build-7")
    service.http.delete(answer.headers["Location"])

    running, queued = (
        service.submit(**slow_job()),
        service.submit({"webhook": f"http://{receiver.host}/gone"}, **parts()),
    )
    service.wait(running, lambda job: job["status"] == "running")
    waited = service.http.get(f"/explanations/{queued}", headers={"Prefer": "wait=1"})
    assert (waited.json()["status"], waited.headers["Retry-After"]) == ("queued", "1")
    during = metrics(service)
    assert [during[name,] for name in ("uace_queue_depth", "uace_jobs_running", "uace_workers")] == [1, 1, 1]
    assert during["uace_queue_age_seconds",] >= 1
    for job_id in (queued, running):
        service.http.post(f"/explanations/{job_id}/cancel")
    assert service.wait(queued, lambda job: job["webhook"]["attempts"])["webhook"]["status"] == "failed"
    assert json.loads(receiver.seen[-1][2])["type"] == "explanation.cancelled"

    rise = {key: value - before.get(key, 0) for key, value in metrics(service).items()}
    assert [rise["uace_jobs_finished_total", status] for status in ("succeeded", "failed", "cancelled")] == [1, 0, 2]
    assert rise["uace_stage_seconds_count", "estimating"] == 1
    assert rise["uace_stage_seconds_sum", "estimating"] > 0

    logged = until(lambda: [json.loads(line) for line in (service.folder / "log").read_text().splitlines()])
    ours = [line for line in logged if line.get("request_id") == "build-7"]
    assert {line["job_id"] for line in ours} == {answer.json()["id"]}
    assert {line["logger"] for line in ours} == {"uace_service.requests", "uace_workers.supervisor"}
