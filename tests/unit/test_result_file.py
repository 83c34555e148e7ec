"""`result.uace` is stored data. The fixtures are never written again, and must always open."""

import io
import json
import zipfile

import numpy as np
import pytest

import uace
from tests.support.samples import ROOT, refusal, zipped
from uace.results.result_file import FORMAT_VERSION
from uace.saving import save_file

FIXTURE = ROOT / "tests/fixtures/result-1"
with zipfile.ZipFile(FIXTURE / "result.uace") as archive:
    MEMBERS = {name: archive.read(name) for name in archive.namelist()}


def assert_contains(now, then):
    """Later releases may add fields, and numbers may differ in their last digits."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_contains(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_contains(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-6, abs=1e-9) if isinstance(then, float) else then)


def test_a_file_of_version_1_gives_its_report_and_can_be_judged_compared_and_saved_again(tmp_path):
    result = uace.load(FIXTURE / "result.uace")
    then = json.loads((FIXTURE / "report.json").read_text())
    assert_contains(json.loads(result.report.model_dump_json()), then)
    gate = result.gate([entry["rule"] for entry in then["gate"]["rules"]])
    assert [entry.verdict for entry in gate.rules] == [entry["verdict"] for entry in then["gate"]["rules"]]
    result.save(tmp_path / "again.uace")
    again = uace.load(tmp_path / "again.uace")
    assert (again.report, again.compare(result).total) == (result.report, 0)


def pickled():
    content = io.BytesIO()
    np.save(content, np.array([print], object))
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        (FIXTURE / "report.json").read_bytes(),
        (FIXTURE / "result.uace").read_bytes()[:-100],
        zipped({name: content for name, content in MEMBERS.items() if name != "measurements/logit/0.npy"}),
        zipped(MEMBERS | {"measurements/logit/0.npy": pickled()}),
        zipped(MEMBERS | {"result.json": json.dumps({"format_version": FORMAT_VERSION + 1})}),
    ],
    ids=["empty", "a report", "cut short", "an array is missing", "a pickle", "a later version"],
)
def test_anything_else_is_refused(tmp_path, content):
    (tmp_path / "result.uace").write_bytes(content)
    assert refusal(uace.load, tmp_path / "result.uace").code == "invalid_result"


def test_a_save_that_fails_leaves_the_earlier_file(tmp_path):
    def pieces():
        yield b"new"
        raise OSError("the disk is full")

    (tmp_path / "result.uace").write_bytes(b"old")
    with pytest.raises(OSError, match="full"):
        save_file(tmp_path / "result.uace", pieces())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
