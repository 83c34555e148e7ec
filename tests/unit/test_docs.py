"""The manual names everything that is public."""

import json
import re

from tests.support.manual import DOCS, examples
from tests.support.samples import ROOT
from uace import Options
from uace_service.settings import Settings


def test_every_code_and_setting_is_documented():
    source = "".join(path.read_text() for top in ("uace", "service", "workers") for path in (ROOT / top).rglob("*.py"))
    codes = set(re.findall(r'(?:UaceError\(|Notice\(\s*code=|_about\(|_over\()\s*"(\w+)"', source))
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in DOCS["api.md"]} == set()
    assert {name for name in Settings.model_fields if f"`UACE_{name.upper()}`" not in DOCS["operations.md"]} == set()


def test_the_rules_in_the_manual_are_valid():
    assert len(Options.parse({"gates": json.loads(examples("gates.md", "json")[0])}).gates) == 4
