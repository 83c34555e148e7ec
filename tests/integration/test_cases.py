"""Inputs modelled on public bug reports, each with the answer of the format's own library."""

import subprocess
import sys

import pytest

from tests.support.samples import shared


@pytest.mark.parametrize("collection", ["cases", "new-cases"])
def test_every_case_is_read_rightly(embedded, collection):
    folders = sorted(path.parent for path in shared(f"../{collection}").glob("*/case.json"))
    command = [sys.executable, shared("../cases/check.py"), str(embedded.http.base_url), *folders]
    checked = subprocess.run(command, capture_output=True, text=True)
    print(checked.stdout, checked.stderr)
    assert checked.returncode == 0
    assert [line.split()[1] for line in checked.stdout.splitlines()] == ["right"] * len(folders)
