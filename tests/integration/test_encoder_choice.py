"""Choosing an encoder, listing them, and fetching one from a hub on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from benchmarks.servers import UACE
from tests.support import tiny_encoders
from tests.support.samples import TINY_MODEL, lines, parts, problem, refusal, work_of, zipped
from tests.support.servers import Stack, call
from uace import Client, Options
from uace.networks.encoders.sources import DEMO_FOLDER, Source
from uace_service.settings import ServiceSettings

OLD, NEW = "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    """As much of the hub's protocol as a download takes. `main` is the commit `NEW`."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        found = re.fullmatch(r"(?:/api/models)?/example/(\w+)/(revision|tree|resolve)/(\w+)/?(.*)", path)
        repository, action, commit, name = found.groups() if found else [""] * 4
        commit = NEW if commit == "main" else commit
        files = self.server.repositories.get((repository, commit), {})
        if not files or (action == "resolve" and name not in files):
            return self._answer(404, b"", {"X-Error-Code": "EntryNotFound" if files else "RepoNotFound"})
        oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if action == "resolve":
            self.server.sent += [name] * (self.command == "GET")
            return self._answer(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{oids[name]}"'})
        tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": oids[name]} for name in files]
        return self._answer(
            200, json.dumps(tree if action == "tree" else {"id": repository, "sha": commit}).encode(), {}
        )

    do_HEAD = do_GET

    def _answer(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    clip, demo = (
        {path.name: path.read_bytes() for path in folder.iterdir()}
        for folder in (tiny_encoders.clip(tmp_path / "clip"), DEMO_FOLDER)
    )
    spare = {"pytorch_model.bin": b"a second copy", "onnx/config.json": b"{}", "model.py": b""}
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.sent, server.url, server.files = [], f"http://127.0.0.1:{server.server_port}", clip
        server.repositories = {
            ("clip", OLD): clip | spare,
            ("clip", NEW): clip | {"model.safetensors": bytes(3_000_000)},
        }
        server.repositories["both", NEW] = server.repositories["both", OLD] = clip | demo
        server.environment = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "COLUMNS": "200"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_fetching_takes_the_pinned_revision_once_and_then_needs_no_hub(hub, tmp_path):
    def uace(*arguments):
        mine = {"UACE_ENCODERS": json.dumps({"mine": f"hf-hub:example/clip@{OLD}"}), "UACE_DEFAULT_ENCODER": "mine"}
        return call([*UACE, "encoders", *arguments], tmp_path, **hub.environment, **mine)

    listed = uace().stdout
    assert re.findall(r"^ ?(\S+(?: \(default\))?) +(no|\d+ MB)", listed, re.MULTILINE) == [
        ("siglip-b-16", "no"),
        ("clip-vit-b-32", "no"),
        ("demo", f"{(DEMO_FOLDER / 'open_clip_model.safetensors').stat().st_size / 1e6:.0f} MB"),
        ("mine (default)", "no"),
    ]
    done = uace("fetch")
    assert (done.returncode, "mine works" in done.stdout, "Downloading" in done.stderr) == (0, True, True), done.stderr
    assert sorted(hub.sent) == sorted(hub.files)
    assert re.search(r"mine \(default\) +\d+ MB", uace().stdout)
    hub.repositories.clear()
    assert uace("fetch", "mine").returncode == 0

    done = uace("fetch", "siglip-b-16")
    assert done.returncode == 2
    assert "could not be fetched" in done.stderr
    assert "'clip-vit-b-32', 'mine'" in done.stderr


@pytest.mark.parametrize("revision", ["", f"@{OLD}"])
def test_a_repository_with_both_formats_runs_in_open_clips(hub, tmp_path, revision):
    encoders = json.dumps({"mine": f"hf-hub:example/both{revision}"})
    done = call([*UACE, "encoders", "fetch", "mine"], tmp_path, **hub.environment, UACE_ENCODERS=encoders)
    assert done.returncode == 0, done.stderr
    assert [name for name in hub.sent if name.endswith(".safetensors")] == ["open_clip_model.safetensors"]


def test_a_download_reports_its_megabytes(hub, tmp_path, monkeypatch):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    source, progress = Source.of("mine", ServiceSettings(encoders={"mine": "hf-hub:example/clip"})), []
    assert source.digests() is None
    source.fetch(lambda *now: progress.append(now))
    assert (progress[0], progress[-1]) == ((0, 3), (3, 3))
    assert source.digests().weights == hashlib.sha256(bytes(3_000_000)).hexdigest()


@pytest.mark.parametrize(
    ("default", "asked", "used"),
    [
        ({}, {}, "siglip-b-16"),
        ({"default_encoder": "clip-vit-b-32"}, {}, "clip-vit-b-32"),
        ({"default_encoder": "clip-vit-b-32"}, {"encoder": "siglip-b-16"}, "siglip-b-16"),
    ],
)
def test_the_operators_default_yields_to_a_jobs_choice(default, asked, used):
    assert work_of(asked, default, **parts())[1].options.encoder == used


def test_the_default_is_pinned():
    assert Options().encoder == ServiceSettings().default_encoder
    assert re.fullmatch("[0-9a-f]{40}", Source.of(Options().encoder, ServiceSettings()).revision)


def test_an_unknown_default_stops_the_start(monkeypatch):
    monkeypatch.setenv("UACE_DEFAULT_ENCODER", "siglip")
    assert re.search("UACE_DEFAULT_ENCODER.*'siglip-b-16'", refusal(ServiceSettings.load).detail)


def test_a_service_runs_its_default(tmp_path, tiny_checkpoint, scene_files):
    with Stack(tmp_path, default_encoder="demo") as stack, Client(stack.start().url) as client:
        files = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": lines(["red", "dots"])}
        for part, content in files.items():
            (tmp_path / part).write_bytes(content)
        job = client.submit(
            **{part: tmp_path / part for part in files}, options=Options(model=TINY_MODEL), idempotency_key="k"
        )
        used = stack.report(job.id)["provenance"]
        assert (used["encoder"]["name"], used["options"]["encoder"]) == ("demo", "demo")
        other = stack.post({"model": TINY_MODEL, "encoder": "siglip-b-16"}, {"Idempotency-Key": "k"}, **files)
        assert problem(other, 422)["code"] == "idempotency_key_reused"
        assert "demo (default)" in call([*UACE, "encoders"], tmp_path, UACE_URL=stack.url).stdout
