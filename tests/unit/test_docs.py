"""The rules in the manual are valid."""

import json

from tests.support.manual import examples
from uace import Options


def test_the_rules_in_the_manual_are_valid():
    assert len(Options.parse({"gates": json.loads(examples("gates.md", "json")[0])}).gates) == 4


def test_the_tutorials_rules_are_valid():
    edits, rules = map(json.loads, examples("tutorial.md", "json"))
    options = Options.parse(edits | {"gates": rules})
    assert [rule.concept for rule in options.gates] == [edit.name for edit in options.edits]
