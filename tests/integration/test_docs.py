"""The manual's pages on real photographs, and its SQL example. test_demo.py runs the pages on the demo's files."""

import shutil
import zipfile

import pytest
import sqlalchemy as sa

import uace
from tests.support.manual import examples
from tests.support.page_runner import exit_codes, run_page
from tests.support.samples import ROOT, parts, shared


def test_a_page_runs_in_order_and_each_command_is_reported(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nfrom pathlib import Path\nPath('a').write_text('b')\n```\n```sh\ncat a\nexit 3\n```\n")
    finished = run_page(page, tmp_path)
    assert (exit_codes(finished), finished[0].stdout) == ([3], "b")


def test_the_sql_example_runs(production):
    job = production.wait(production.submit(**parts()))
    with production.backend.db.connect() as connection:
        rows = connection.execute(sa.text(examples("service.md", "sql")[0]), {"id": job["id"]}).all()
    assert {row[:2] for row in rows[:3]} == {("plane", "wing"), ("car", "wheel"), ("cat", "fur")}


@pytest.mark.filterwarnings("ignore")
def test_the_tutorial_finds_the_ruler_and_its_repair_passes_the_gate(tmp_path):
    """The story rests on edits alone, so the demo's encoder stands in for SigLIP, which would double the time."""
    shutil.unpack_archive(shared("pets/images.zip"), tmp_path / "pets")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    finished = run_page("docs/tutorial.md", tmp_path, UACE_DEFAULT_ENCODER="demo")
    assert exit_codes(finished) == [0, 0, 0, 1, 0, 0]
    found = (tmp_path / "found.json").read_text()
    assert ("edges swapped" in found, "zoomed in" in found) == (True, True)
    assert uace.load(tmp_path / "result.uace").report.gate.verdict == "pass"


def test_the_guide_to_concepts_runs(tmp_path):
    with zipfile.ZipFile(shared("coco/images.zip")) as archive:
        archive.extractall(tmp_path / "photos", archive.namelist()[:20])
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    explained, listed = run_page("docs/concepts.md", tmp_path)
    assert exit_codes([explained, listed]) == [0, 0]
    table = uace.load(tmp_path / "result.uace").to_dataframe()
    assert (set(table["class_name"]), len(table)) == ({"airliner", "ballplayer"}, 2 * 119)
    assert "mine" in listed.stdout
