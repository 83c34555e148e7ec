"""The command line, and the product as it is shipped."""

import json
import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

from benchmarks.servers import UACE, program
from tests.support.gating import confounded
from tests.support.samples import CLASSES, CONCEPTS, ROOT, TINY_MODEL, parts, planted, zipped
from tests.support.servers import call
from uace import Report
from uace.contract.decisions import Gate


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
    assert re.search(r"plane .* driver: \[bold\]wing\[/\] :smile: \(100%\) .* to ", done.stdout)
    report = Report.model_validate_json((tmp_path / "out/r.json").read_bytes())
    assert [(entry.name, entry.truncated) for entry in report.methods["uace"].classes] == [
        ("plane", False),
        ("car", False),
    ]
    assert production.job(report.id)["name"] == "from a file"


def test_explain_runs_here_whatever_the_shell_and_folder_hold(explain, production, tmp_path):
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


def test_a_job_from_submission_to_verdict(embedded, tmp_path):
    def uace(*arguments):
        return call([*UACE, *arguments], tmp_path, UACE_URL=embedded.url)

    name = "<b>@wing|[x](y)"
    for part, content in parts(planted(n=600), [name, *CONCEPTS[1:]]).items():
        (tmp_path / part).write_bytes(content)
    rules = [{"class": 0, "concept": name, "expect": "negative"}, {"concept": "sky", "expect": "not_relied_on"}]
    submit = ["submit", "--activations=activations", "--concepts=concepts", "--tag=cli=a=b"]
    done = uace(*submit, "--wait", "--json", "--rules", json.dumps(rules[1:]))
    job = json.loads(done.stdout)
    assert (done.returncode, job["verdict"], job["tags"]) == (3, "inconclusive", {"cli": "a=b"})

    (tmp_path / "rules.json").write_text(json.dumps({"rules": rules}), encoding="utf-16")
    done = uace("gate", job["id"], "--rules=rules.json", "--junit=out/gate.xml", "--markdown=gate.md", "--json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "fail")
    cases = ElementTree.parse(tmp_path / "out/gate.xml").findall("testsuite/testcase")
    assert [case[0].tag for case in cases] == ["failure", "error"]
    assert name in cases[0].get("name")
    page = MarkdownIt("js-default", {"html": True}).render((tmp_path / "gate.md").read_text())
    assert "&lt;b&gt;@\u2060wing|[x](y)" in page
    assert page.count("<td>") == 6

    unchanged = '[{"expect": "unchanged", "concept": "*", "measure": "effect"}]'
    assert uace("gate", job["id"], "--rules", unchanged, "--baseline", job["id"]).returncode == 0
    assert [entry["id"] for entry in json.loads(uace("list", "--tag=cli", "--json").stdout)] == [job["id"]]
    assert "succeeded, inconclusive" in uace("status", job["id"]).stdout
    assert name in uace("report", job["id"], "--class=plane", "--top=1").stdout
    for arguments, code in (
        (["cancel", job["id"]], "already_finished"),
        (["gate", "", "--rules=none"], "file_error"),
        ([*submit, "--rules="], "invalid_rules"),
    ):
        done = uace(*arguments, "--json")
        assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, code)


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
    chosen = {"UACE_BROKER_URL": "redis://elsewhere/1", "UACE_DEVICE": "cuda:1", "UACE_REQUIRE_KEYS": "false"}
    (tmp_path / ".env").write_text("POSTGRES_PASSWORD='a #b'\n" + "".join(f"{k}={v}\n" for k, v in chosen.items()))
    worker = json.loads(call([*compose, "config", "--format", "json"], tmp_path).stdout)["services"]["worker"]
    assert worker["environment"].items() >= (chosen | {"PGPASSWORD": "a #b"}).items()


def test_a_second_explain_runs_no_network(tmp_path, tiny_checkpoint, scene_files):
    files = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": b"red\ndots"}
    for part, content in files.items():
        (tmp_path / part).write_bytes(content)
    command = [*UACE, "explain", *(f"--{part}={part}" for part in files), "--encoder=demo", "--json"]
    command += ["--options", json.dumps({"model": TINY_MODEL}), "--class-names=circle,square,triangle"]
    first, second = (json.loads(call(command, tmp_path, XDG_CACHE_HOME=str(tmp_path / "home")).stdout) for _ in "12")
    counts = {"classifier_outputs": 40, "image_embeddings": 40, "text_embeddings": 2}
    assert first["provenance"]["cache"] == {kind: {"hits": 0, "misses": count} for kind, count in counts.items()}
    assert second["provenance"]["cache"] == {kind: {"hits": count, "misses": 0} for kind, count in counts.items()}
    assert second["methods"] == first["methods"]
    assert [entry["name"] for entry in second["methods"]["uace"]["classes"]] == ["circle", "square", "triangle"]
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["uace"]


def test_submit_and_attribute_take_the_same_flags(embedded, tmp_path, tiny_checkpoint, scene_files):
    files = {"model": tiny_checkpoint, "dataset": zipped(dict(list(scene_files.items())[:5])), "concepts": b"red"}
    for name, content in (files | {"names": b"circle\nsquare\ntriangle\n"}).items():
        (tmp_path / name).write_bytes(content)
    flags = ["--model=model", "--dataset=dataset", "--class-names=names", "--class=square", "--wait"]
    for command, options in (
        (["submit", "--concepts=concepts", "--encoder=demo"], {}),
        (["attribute"], {"grid": [2, 2]}),
    ):
        options = ["--options", json.dumps({"model": TINY_MODEL} | options)]
        done = call([*UACE, *command, *flags, *options], tmp_path, UACE_URL=embedded.url)
        assert done.returncode == 0, done.stderr
        assert "square" in call([*UACE, "report", done.stdout.strip()], tmp_path, UACE_URL=embedded.url).stdout


def test_of_many_classes_the_commonest_are_printed(embedded, tmp_path):
    probe = planted()
    logits = np.hstack([np.full((len(probe), 40), -100), probe.logits])
    job_id = embedded.submit(**parts(logits=logits, class_names=[*(f"never{at}" for at in range(40)), *CLASSES]))
    embedded.wait(job_id)
    printed = call([*UACE, "report", job_id], tmp_path, UACE_URL=embedded.url).stdout
    commonest = [CLASSES[at] for at in np.argsort(-np.bincount(probe.logits.argmax(axis=1)), kind="stable")]
    assert re.findall(r"^ ?(plane|car|cat|never0) ", printed, re.MULTILINE) == [*commonest, "never0"]


def test_doubts_come_first_in_every_format(embedded, tmp_path):
    def uace(*arguments):
        return call([*UACE, *arguments], tmp_path, UACE_URL=embedded.url)

    case = confounded(0)
    swapped = confounded(0, labels=(case.labels + 1) % 3).parts
    rules = [{"concept": "fur", "expect": "not_relied_on"}]
    job_id = embedded.submit({"gates": rules}, **swapped, annotations=case.marks)
    judged = uace("gate", job_id, "--junit=gate.xml", "--markdown=gate.md")
    assert judged.returncode == 3
    codes = ["accuracy_near_chance", "classes_swapped"]
    for printed in (judged.stdout, uace("report", job_id).stdout, uace("compare", job_id, job_id).stdout):
        assert [line.split()[2] for line in printed.splitlines()[:2]] == [f"({code}):" for code in codes]
    cases = ElementTree.parse(tmp_path / "gate.xml").findall("testsuite/testcase")
    assert [(case.get("name"), case[0].tag) for case in cases[:2]] == [
        (f"Blocking warning: {code}", "error") for code in codes
    ]
    page = MarkdownIt("js-default").render((tmp_path / "gate.md").read_text())
    assert page.index(codes[0]) < page.index(codes[1]) < page.index("<table>")

    answer = json.loads(uace("gate", job_id, "--json").stdout)
    assert (next(iter(answer)), [doubt["code"] for doubt in answer["doubts"]]) == ("doubts", codes)
    assert Gate.model_validate(answer).to_dataframe()["rule"][:2].tolist() == [
        f"Blocking warning: {code}" for code in codes
    ]
    for path in (f"/explanations/{job_id}/report.html", f"/app/jobs/{job_id}", f"/app/jobs/{job_id}/rules"):
        page = embedded.http.get(path).text
        assert page.index(codes[1]) < page.index('id="verdict"')
