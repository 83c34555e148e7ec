"""The two distributions as users install them."""

import re
import site
import sys
import zipfile
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from benchmarks.servers import program
from tests.support.samples import ROOT, parts
from tests.support.servers import call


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
    assert "plane" in succeed(["env/bin/python", "-m", "uace", "report", "result.uace"], tmp_path)
    succeed(["env/bin/python", "-m", "uace", "migrate"], tmp_path)
    script = "import uace; print(uace.__file__, uace.explain(activations='activations', concepts='concepts'))"
    assert re.match(rf"{tmp_path}/env/.* <Explanation of 3", succeed(["env/bin/python", "-c", script], tmp_path))


def test_the_light_client_works_on_its_own_requirements_and_says_what_it_lacks(embedded, tmp_path):
    wheel = wheel_of(ROOT / "packaging/client", tmp_path)
    assert wheel.name.endswith("-py3-none-any.whl")
    packages = install(wheel, tmp_path)
    (metadata,) = packages.glob("uace_client-*/METADATA")
    link_requirements(re.findall(r"Requires-Dist: (.*)", metadata.read_text()), packages)
    assert not any((packages / name).exists() for name in ("numpy", "torch", "uace/stats", "uace_service"))

    write(tmp_path, parts())
    uace, files = ["env/bin/python", "-m", "uace"], ["--activations=activations", "--concepts=concepts"]
    assert re.search(r"plane .* wing", succeed([*uace, "explain", *files], tmp_path, UACE_URL=embedded.url))
    for arguments in (["explain", *files], ["report", "result.uace"], ["demo"], ["encoders", "fetch"]):
        done = call([*uace, *arguments], tmp_path)
        assert (done.returncode, "needs the package `uace`" in done.stderr) == (2, True), done.stderr
    assert "needs the package `uace`" in call(["env/bin/python", "-c", "import uace; uace.explain()"], tmp_path).stderr
