"""The manual names everything that is public."""

import inspect
import json
import re

import pytest

import uace
from tests.support.manual import DOCS, examples
from tests.support.samples import ROOT
from uace import Options
from uace_service.settings import ServiceSettings


def test_every_code_and_setting_is_documented():
    source = "".join(path.read_text() for top in ("uace", "service", "workers") for path in (ROOT / top).rglob("*.py"))
    codes = set(re.findall(r'(?:UaceError\(|Notice\(\s*code=|_about\(|_over\()\s*"(\w+)"', source))
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in DOCS["api.md"]} == set()
    assert {
        name for name in ServiceSettings.model_fields if f"`UACE_{name.upper()}`" not in DOCS["operations.md"]
    } == set()


def test_the_rules_in_the_manual_are_valid():
    assert len(Options.parse({"gates": json.loads(examples("gates.md", "json")[0])}).gates) == 4


def test_the_tutorials_rules_are_valid():
    edits, rules = map(json.loads, examples("tutorial.md", "json"))
    options = Options.parse(edits | {"gates": rules})
    assert [rule.concept for rule in options.gates] == [edit.name for edit in options.edits]


@pytest.mark.parametrize("owner", [uace.Client, uace.Explanation])
def test_each_methods_signature_is_in_the_manual(owner):
    for name, method in inspect.getmembers(owner, inspect.isfunction):
        if not name.startswith("_") and name != "close":
            _, *parameters = inspect.signature(method).parameters.values()
            bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
            assert f"`{name}{bare}`".replace("'", '"') in DOCS["python.md"]


def test_every_link_within_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)
