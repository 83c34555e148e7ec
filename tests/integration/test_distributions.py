"""The two distributions as users install them, and the client of the last release against this service."""

import json
import re
import site
import sys
import zipfile
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from benchmarks.servers import program
from tests.support.samples import ROOT, TINY_MODEL, parts, planted, zipped
from tests.support.servers import call, unavailable

RELEASE = "d95085a"


def succeed(command, folder, **environment):
    done = call(command, folder, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_of(project, folder):
    succeed([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], project)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(what, folder):
    """Install it in a new environment that has no other package, and return that one's site-packages."""
    succeed([sys.executable, "-m", "venv", "--without-pip", "env"], folder)
    (packages,) = folder.glob("env/lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", packages, what]
    succeed(pip, folder)
    return packages


def link_requirements(requirements, packages):
    """Borrow these distributions and what they need, and nothing else, from the environment of the tests."""
    for requirement in map(Requirement, requirements or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            found = distribution(requirement.name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (packages / top).exists():
                    (packages / top).symlink_to(found.locate_file(top))
            link_requirements(found.requires, packages)


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_in_a_folder_with_packages_named_like_its_own_folders(tmp_path, source):
    if source == "wheel":
        what = wheel_of(ROOT, tmp_path)
        assert {name.partition("/")[0].partition("-")[0] for name in zipfile.ZipFile(what).namelist()} == {
            *("uace", "uace_service", "uace_workers", "uace_migrations")
        }
    else:
        program("git")
        what = f"git+{ROOT.as_uri()}"  # What is committed.
    # A path in a .pth file is searched, but its own .pth files are not, so the checkout stays out of reach.
    (install(what, tmp_path) / "dependencies.pth").write_text(site.getsitepackages()[0])
    for name in ("service", "workers", "migrations"):
        (tmp_path / name).mkdir()
        for module in ("__init__", "env"):
            (tmp_path / name / f"{module}.py").write_text("raise SystemExit('a file of the user was imported')")
    write(tmp_path, parts())
    command = ["env/bin/python", "-m", "uace", "explain", "--activations=activations", "--concepts=concepts"]
    assert re.search(r"plane .* wing", succeed(command, tmp_path, PYTHONPATH="."))
    script = "import uace; print(uace.__file__, uace.explain(activations='activations', concepts='concepts'))"
    assert re.match(rf"{tmp_path}/env/.* <Explanation of 3", succeed(["env/bin/python", "-c", script], tmp_path))


def test_the_light_client_works_on_its_own_requirements_and_says_what_it_lacks(embedded, tmp_path):
    wheel = wheel_of(ROOT / "packaging/client", tmp_path)
    assert wheel.name.endswith("-py3-none-any.whl")
    packages = install(wheel, tmp_path)
    (metadata,) = packages.glob("uace_client-*/METADATA")
    link_requirements(re.findall(r"Requires-Dist: (.*)", metadata.read_text()), packages)
    assert not any((packages / name).exists() for name in ("numpy", "torch", "uace_service", "uace_workers"))

    write(tmp_path, parts())
    uace, files = ["env/bin/python", "-m", "uace"], ["--activations=activations", "--concepts=concepts"]
    assert re.search(r"plane .* wing", succeed([*uace, "explain", *files], tmp_path, UACE_URL=embedded.url))
    for arguments in (["explain", *files], ["serve"], ["migrate"], ["demo"], ["encoders", "fetch"]):
        done = call([*uace, *arguments], tmp_path)
        assert (done.returncode, "needs the package `uace`" in done.stderr) == (2, True), done.stderr
    assert "needs the package `uace`" in call(["env/bin/python", "-c", "import uace; uace.explain()"], tmp_path).stderr


OLD_PROGRAM = """
import json, sys, uace
assert not hasattr(uace, "explain")
with uace.Client(sys.argv[1]) as client:
    rule = {"class": "plane", "concept": "wing", "expect": "positive"}
    given = {"activations": "activations", "concepts": "concepts"}
    first = client.wait(client.submit(**given, options={"gates": [rule], "tags": {"old": "client"}}).id)
    unchanged = {"concept": "*", "expect": "unchanged", "baseline": first.id}
    second = client.wait(client.submit(**given, options={"gates": [unchanged]}).id)
    assert (first.verdict, second.verdict, client.gate(first.id, [rule]).verdict) == ("pass",) * 3
    assert client.report(first.id).to_dataframe().concept[0] == "wing"
    assert client.compare(second.id, first.id).total == 0
    assert client.image(first.id, "row 1").classes[0].values
    assert client.export(first.id, "html").startswith(b"<!doctype")
    assert [job.id for job in client.jobs(tags=["old"])] == [first.id]
    attribution = client.wait(client.attribute(model="model", dataset="dataset", options=json.loads(sys.argv[2])).id)
    assert len(client.attribution(attribution.id).images) == 1
    for job in (second, attribution):
        client.delete(job.id)
print(first.id)
"""


def test_the_released_client_drives_this_service(production, tmp_path, tiny_checkpoint, scene_files):
    if call([program("git"), "archive", "--output", tmp_path / "old.zip", RELEASE, "uace"], ROOT).returncode:
        unavailable(f"this checkout lacks the commit {RELEASE}")
    zipfile.ZipFile(tmp_path / "old.zip").extractall(tmp_path)
    write(
        tmp_path,
        parts(planted(n=600)) | {"model": tiny_checkpoint, "dataset": zipped(dict([*scene_files.items()][:1]))},
    )
    options = json.dumps({"model": TINY_MODEL, "grid": [1, 2]})
    job_id = succeed([sys.executable, "-c", OLD_PROGRAM, production.url, options], tmp_path).strip()
    assert "Verdict: pass" in succeed([sys.executable, "-m", "uace", "gate", job_id], tmp_path, UACE_URL=production.url)
