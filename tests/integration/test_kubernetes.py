"""The Helm chart. There is no cluster, so the commands and settings that it renders are run on real servers."""

import json
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import psycopg
import pytest
import sqlalchemy as sa
import yaml

from benchmarks.servers import UACE, program, until
from tests.support.samples import ROOT, parts
from tests.support.servers import Stack, call
from uace_service.settings import ServiceSettings
from uace_service.store import schema

CHART = str(ROOT / "packaging/helm/uace")
VALUES = {"image": "uace:1", "storage": {"url": "s3://bucket/uace"}, "autoscaling": True}
ROLES = ("estimates", "networks")


def render(folder, **values):
    """Return the `spec` of each object, by its kind and name."""
    (folder / "values.json").write_text(json.dumps(VALUES | values))
    rendered = call([program("helm"), "template", "one", CHART, "-f", "values.json"], folder)
    assert rendered.returncode == 0, rendered.stderr
    return {(entry["kind"], entry["metadata"]["name"]): entry["spec"] for entry in yaml.safe_load_all(rendered.stdout)}


def container(objects, name, kind="containers"):
    (found,) = objects["Job" if name == "preflight" else "Deployment", f"one-{name}"]["template"]["spec"][kind]
    return found


def settings_of(found):
    variables = {entry["name"]: entry["value"] for entry in found["env"]}
    assert len(variables) == len(found["env"])  # Server-side apply refuses a name that is there twice.
    with patch.dict(os.environ, variables):
        return ServiceSettings.load()


def test_the_chart_passes_its_lint_and_hands_on_its_settings(tmp_path):
    given = {"UACE_ENCODERS": {"mine": "/models/a: b"}, "UACE_MAX_IMAGES": 2_000_000, "UACE_WARM_SECONDS": 0}
    objects = render(tmp_path, settings=given)
    assert call([program("helm"), "lint", "--strict", CHART, "-f", "values.json"], tmp_path).returncode == 0
    assert "storage.url" in call([program("helm"), "template", CHART, "--set", "image=uace:1"], tmp_path).stderr
    for name, role in {"api": "all", "estimates": "estimates", "networks": "networks"}.items():
        settings = settings_of(container(objects, name))
        assert (settings.worker_role, settings.max_images, settings.require_keys) == (role, 2_000_000, True)
        assert (settings.encoders, settings.storage_url) == ({"mine": "/models/a: b"}, "s3://bucket/uace")
        assert settings.warm_seconds == 0


@pytest.mark.parametrize(
    ("limits", "device"),
    [
        ({}, "cuda"),
        ({"nvidia.com/gpu": None}, "auto"),
        ({"nvidia.com/gpu": "0"}, "auto"),
        ({"nvidia.com/gpu": None, "nvidia.com/mig-1g.10gb": 1}, "cuda"),
    ],
)
def test_only_a_worker_with_a_gpu_asks_for_cuda(tmp_path, limits, device):
    workers = {"networks": {"resources": {"limits": limits}}}
    objects = render(tmp_path, workers=workers, settings={"UACE_DEVICE": "auto"})
    assert [settings_of(container(objects, name)).device for name in ("api", *ROLES)] == ["auto", "auto", device]


def test_a_worker_that_asks_for_cuda_and_has_none_exits(tmp_path):
    with Stack(tmp_path, environment={"CUDA_VISIBLE_DEVICES": ""}, device="cuda") as stack:
        schema.migrate(stack.backend.db)
        done = stack.run("worker")
    assert done.returncode == 1
    assert "can use no GPU" in done.stderr
    assert "LD_LIBRARY_PATH" in done.stderr


@pytest.mark.parametrize(
    ("url", "autoscaling", "complaint"),
    [
        ("postgresql://uace:a.b@postgres:5432/uace", True, "cannot find the host 'postgres'"),
        ("postgresql://one.db:5432,two:5432/uace", True, "cannot find the host 'two'"),
        ("postgresql+psycopg://postgres.db/uace", True, "must start with postgresql://"),
        ("", False, "needs UACE_DATABASE_URL"),
        ("postgresql://uace@postgres.db.svc.cluster.local/uace", True, None),
        ("postgresql://uace@postgres/uace", False, None),
    ],
)
def test_the_hook_refuses_a_database_that_keda_cannot_find(tmp_path, url, autoscaling, complaint):
    """The hook only reads the URLs. It connects to nothing."""
    _, *arguments = container(render(tmp_path, autoscaling=autoscaling), "preflight")["command"]
    done = call([sys.executable, *arguments], tmp_path, UACE_DATABASE_URL=url, UACE_BROKER_URL="redis://redis")
    assert done.returncode == bool(complaint), done.stderr
    assert (complaint or "") in done.stderr


def test_the_api_migrates_starts_and_stays_ready_without_redis_and_keda_can_count_its_work(tmp_path, postgres):
    objects = render(tmp_path)
    with Stack(tmp_path, postgres) as stack:
        stack.redis.stop()
        assert stack.run(*container(objects, "api", "initContainers")["command"][1:]).returncode == 0
        stack.start_api()
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert stack.http.get(container(objects, "api")[probe]["httpGet"]["path"]).status_code == 200
        stack.submit(**parts())

        for role, pieces in zip(ROLES, (1, 0), strict=True):
            scaling = objects["ScaledObject", f"one-{role}"]
            assert scaling["fallback"]["replicas"] == 1
            with psycopg.connect(stack.environment[scaling["triggers"][0]["metadata"]["connectionFromEnv"]]) as keda:
                assert keda.execute(scaling["triggers"][0]["metadata"]["query"]).fetchall() == [(pieces,)]


def test_an_upgrade_stops_the_old_pods_and_new_workers_wait_for_the_migration(tmp_path, postgres):
    objects = render(tmp_path)
    assert objects["Deployment", "one-api"]["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": "100%"}
    assert [objects["Deployment", f"one-{role}"]["strategy"] for role in ROLES] == [{"type": "Recreate"}] * 2
    *shell, script = container(objects, "networks", "initContainers")["command"]
    with Stack(tmp_path, postgres) as stack:
        # The first `sleep` migrates, so the script ends only if it checks again.
        functions = f'uace() {{ {shlex.join(UACE)} "$@"; }}; sleep() {{ uace migrate; }}; '
        done = call([*shell, functions + script], tmp_path, **stack.environment)
        assert (done.returncode, done.stderr.count("Run `uace migrate` first")) == (0, 1)


def test_the_migration_waits_until_the_old_workers_are_silent(tmp_path, postgres, monkeypatch, caplog):
    monkeypatch.setattr(schema, "QUIET_SECONDS", 1)
    with Stack(tmp_path, postgres) as stack, ThreadPoolExecutor() as pool:
        db = stack.backend.db
        with psycopg.connect(stack.settings["database_url"]) as connection:
            connection.execute((ROOT / "tests/fixtures/schema-6/postgres.sql").read_text())

        def set_heartbeat(when):
            with db.begin() as connection:
                connection.execute(sa.text("DELETE FROM workers"))
                connection.execute(sa.text(f"INSERT INTO workers VALUES ('old', {when})"))

        set_heartbeat("now() + interval '1 hour'")  # It counts as alive, however slow this machine is.
        waiting = pool.submit(schema.wait_for_old_workers, db)
        try:
            until(lambda: waiting.done() or caplog.text.count("waits for 1 worker") > 7)
            assert not waiting.done()
        finally:
            set_heartbeat("now()")
        waiting.result()

        # Once another pod has migrated, the workers that run are new ones.
        schema.migrate(db)
        set_heartbeat("now() + interval '1 hour'")
        pool.submit(schema.wait_for_old_workers, db).result(timeout=60)
