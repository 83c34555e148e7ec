"""An API and a worker that share a bucket and no disk."""

import io
import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support.samples import CONCEPTS, TINY_MODEL, finish, parts, problem, run, zipped
from tests.support.servers import Stack
from uace import UaceError
from uace.storage import cache_upkeep
from uace.storage.blobs import Bucket, blob_errors, open_blobs
from uace_service import forgetting
from uace_service.backend import open_backend
from uace_service.s3_inputs import fetch_input
from uace_service.settings import ServiceSettings


@pytest.fixture
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    client = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id="test", aws_secret_access_key="test")
    for bucket in ("store", "inputs"):
        client.create_bucket(Bucket=bucket)
    credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1"}
    yield client, credentials | {"AWS_ENDPOINT_URL": url, "AWS_ALLOW_HTTP": "true"}
    server.stop()


def test_a_job_from_an_s3_input_through_s3_storage(tmp_path, postgres, s3, monkeypatch):
    client, environment = s3
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    given = parts()
    for key in ("open/run 1.npz", "open-secret/run.npz"):
        client.put_object(Bucket="inputs", Key=key, Body=given["activations"])

    def stored():
        return client.list_objects_v2(Bucket="store", Prefix="uace/")["KeyCount"]

    with Stack(tmp_path, postgres, storage_url="s3://store/uace", input_prefixes="s3://inputs/open") as stack:
        stack.start()
        assert stack.http.get("/readyz").status_code == 200

        def post(url):
            return stack.post({"inputs": {"activations": url}}, concepts=given["concepts"])

        for url in ("s3://inputs/open-secret/run.npz", "s3://inputs/open/../open-secret/run.npz", "s3://store/uace/x"):
            assert problem(post(url), 422)["code"] == "input_not_allowed"
        assert problem(post("s3://inputs/open/none.npz"), 422)["code"] == "input_unreadable"

        job_id = post("s3://inputs/open/run 1.npz").json()["id"]
        classes = stack.report(job_id)["methods"]["uace"]["classes"]
        assert [entry["importances"][0]["concept"] for entry in classes] == CONCEPTS[:3]
        assert (stored(), (tmp_path / "data").exists()) == (2, False)
        stack.http.delete(f"/explanations/{job_id}")
        assert stored() == 0

        large = stack.http.post("/artifacts", files={"file": bytes(range(256)) * 80_000}).json()
        assert stack.http.head(f"/artifacts/{large['id']}").status_code == 200
        assert client.list_objects_v2(Bucket="store")["Contents"][0]["Size"] == large["size"]
        assert not list(stack.temporary.iterdir())


def test_the_cache_lives_in_the_bucket(s3, monkeypatch, scene_files, tiny_checkpoint):
    client, environment = s3
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    settings = {"storage_url": "s3://store/cached", "cache_bytes": 10**6}
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": b"red"}
    for hits in (0, 40):
        use = run({"model": TINY_MODEL, "encoder": "demo"}, settings, **given).summary.provenance.cache
        assert use["image_embeddings"].hits == use["classifier_outputs"].hits == hits
    cache_upkeep.trim(open_blobs(ServiceSettings(**settings)), ServiceSettings(cache_bytes=0))
    assert client.list_objects_v2(Bucket="store", Prefix="cached/")["KeyCount"] == 0


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_a_deleted_jobs_cache_leaves_the_bucket(s3, monkeypatch, backend, scene_files, tiny_checkpoint):
    client, environment = s3
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    settings = {"data_dir": backend.settings.data_dir, "storage_url": "s3://store/forgotten"}
    backend = open_backend(ServiceSettings(**settings))
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": b"red"}
    options = {"model": TINY_MODEL, "encoder": "demo"}
    job_id = finish(backend, options, **given)
    run(options, settings, **given)
    forgetting.forget_unused(backend)
    assert run(options, settings, **given).summary.provenance.cache["image_embeddings"].hits == 40
    forgetting.delete_job(backend, "local", job_id)
    assert client.list_objects_v2(Bucket="store", Prefix="forgotten/")["KeyCount"] == 0


@contextmanager
def bucket_of(handler, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "ALLOW_HTTP": "true",
            "REGION": "us-east-1",
        }
        for name, value in (environment | {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield
        server.shutdown()


@pytest.mark.parametrize(("status", "words"), [(403, "refuses the service's credentials"), (301, "another region")])
def test_a_buckets_refusal_is_named_and_logged(monkeypatch, caplog, status, words):
    """This bucket can be listed, and no more."""
    signed = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            signed.append(self.headers["authorization"])
            body = b"<ListBucketResult></ListBucketResult>" if "list-type" in self.path else b""
            self.send_response(200 if body else status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = do_HEAD = answer

    with bucket_of(Handler, monkeypatch):
        with pytest.raises(UaceError, match=words), blob_errors():
            Bucket("s3://store").check()
        assert "The file storage failed" in caplog.text
        settings = ServiceSettings(input_prefixes="s3://inputs", input_regions={"inputs": "eu-west-1"})
        with pytest.raises(UaceError, match=words):
            fetch_input("s3://inputs/a.npz", "activations", settings)
        assert ("us-east-1" in signed[0], "eu-west-1" in signed[-1]) == (True, True)


def test_a_download_may_take_over_thirty_seconds(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "33")
            self.end_headers()
            for _ in range(33):
                self.wfile.write(b"x")
                time.sleep(1)

    with bucket_of(Handler, monkeypatch), Bucket("s3://store").open("slow") as file:
        assert file.read() == b"x" * 33


def test_a_shard_fetches_only_its_ranges_from_a_bucket(s3, monkeypatch):
    for name, value in s3[1].items():
        monkeypatch.setenv(name, value)
    bucket, content = Bucket("s3://store/uace"), os.urandom(100_000)
    bucket.put("file", io.BytesIO(content))
    ranges = [(90_000, 10_000), (5, 0), (3, 100), (200, 7)]
    assert bucket.read_ranges("file", ranges) == [content[start : start + length] for start, length in ranges]
