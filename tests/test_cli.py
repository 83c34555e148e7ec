"""The command line, and the product as it is shipped."""

import json
import os
import re
import shutil
import site
import subprocess
import sys

import pytest

from tests.samples import CONCEPTS, ROOT, parts
from tests.servers import UACE, clean_environment, program
from uace import Report


def call(command, folder, **environment):
    return subprocess.run(command, cwd=folder, env=clean_environment() | environment, capture_output=True, text=True)


@pytest.fixture
def explain(tmp_path):
    given = parts(names=["[bold]wing[/] :smile:", *CONCEPTS[1:]])
    for name, content in given.items():
        (tmp_path / name).write_bytes(content)
    flags = [f"--{name}={name}" for name in given]
    return lambda *more, **environment: call([*UACE, "explain", *flags, *more], tmp_path, **environment)


def test_explain_talks_to_a_url(explain, production, tmp_path):
    (tmp_path / "options.json").write_text('{"name": "from a file", "classes": [2]}', encoding="utf-8-sig")
    done = explain(
        "--url",
        production.url,
        "--options=options.json",
        "--class=plane",
        "--class=1",
        "--output=out/r.json",
        COLUMNS="120",
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"plane .* \[bold\]wing\[/\] :smile: .* to .*\*", done.stdout)
    report = Report.model_validate_json((tmp_path / "out/r.json").read_bytes())
    assert [(entry.name, entry.truncated) for entry in report.methods["uace"].classes] == [
        ("plane", False),
        ("car", False),
    ]
    assert production.job(report.id)["name"] == "from a file"


def test_explain_starts_its_own_service_whatever_the_shell_and_folder_hold(explain, production, tmp_path):
    (tmp_path / "tmp").mkdir()
    done = explain(UACE_DATABASE_URL=production.settings["database_url"], TMPDIR=str(tmp_path / "tmp"))
    assert done.returncode == 0, done.stderr
    job_id = json.loads((tmp_path / "report.json").read_text())["id"]
    assert production.http.get(f"/explanations/{job_id}").status_code == 404
    assert not list((tmp_path / "tmp").iterdir())


def test_explain_fails_with_the_cause(explain, embedded, tmp_path):
    done = explain("--url", embedded.url, "--class", "plain")
    assert (done.returncode, done.stdout) == (2, "")
    assert "No class is named 'plain'. Nearest: 'plane'." in done.stderr
    assert not (tmp_path / "report.json").exists()


def test_the_demo_runs_from_a_wheel_and_its_curl_commands_repeat_it(tmp_path, embedded):
    assert call([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], ROOT).returncode == 0
    # A new environment that borrows the dependencies, but not the editable install of the checkout.
    call([sys.executable, "-m", "venv", "--without-pip", "env"], tmp_path)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        "env/bin/python",
        "install",
        "--no-deps",
        *tmp_path.glob("*.whl"),
    ]
    assert call(install, tmp_path).returncode == 0
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])
    (tmp_path / "service.py").write_text("raise SystemExit('a file of the user was imported')")

    done = call([tmp_path / "env/bin/uace", "demo"], tmp_path)
    assert done.returncode == 0, done.stderr
    report = Report.model_validate_json((tmp_path / "uace-demo/report.json").read_bytes())
    first = report.methods["uace"].classes[1].importances[0]
    assert (first.concept, first.significant) == ("watermark", True)

    program("curl")
    script = done.stdout.partition("another terminal:")[2].replace("http://127.0.0.1:8000", embedded.url)
    repeated = Report.model_validate_json(call(["bash", "-e", "-c", script], tmp_path).stdout)
    assert repeated.methods["uace"].classes[0].importances[0].mean == pytest.approx(first.mean)


def test_compose_accepts_the_files_and_wants_a_password(tmp_path):
    has_plugin = shutil.which("docker") and not call(["docker", "compose", "version"], tmp_path).returncode
    compose = ["docker", "compose"] if has_plugin else [program("docker-compose")]
    for name in ("docker-compose.yml", "docker-compose.gpu.yml"):
        compose += ["-f", shutil.copy(ROOT / name, tmp_path)]
    (tmp_path / ".env").write_text("")
    assert "POSTGRES_PASSWORD" in call([*compose, "config"], tmp_path).stderr
    (tmp_path / ".env").write_text(f"POSTGRES_PASSWORD={os.urandom(8).hex()}\n")
    done = call([*compose, "config"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("ports:") == 1
    assert "nvidia" in done.stdout
