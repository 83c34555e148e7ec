"""The API changes only on purpose. After such a change, `make openapi` updates the snapshot."""

import json

from tests.support.samples import ROOT
from uace_service.app import create_app

SNAPSHOT = ROOT / "tests/fixtures/openapi.json"


def without_prose(node, keys_are_names=False):
    """Drop descriptions and titles, so that rewording a docstring changes nothing here."""
    if isinstance(node, list):
        return [without_prose(entry) for entry in node]
    if not isinstance(node, dict):
        return node
    return {
        key: without_prose(value, keys_are_names=key == "properties" and not keys_are_names)
        for key, value in node.items()
        if keys_are_names or key not in ("description", "summary", "title")
    }


def test_the_api_is_as_in_the_snapshot(app):
    assert without_prose(app.http.get("/openapi.json").json()) == json.loads(SNAPSHOT.read_text())


if __name__ == "__main__":
    SNAPSHOT.write_text(json.dumps(without_prose(create_app(None).openapi()), indent=1, sort_keys=True) + "\n")
