"""An audit's metadata over HTTP: the stored job has the table, and a later gate knows which cells were blank."""

import pytest

from tests.support.metadata import BIASED, FRAME, audit_parts


def test_a_stored_audit_reports_and_gates_by_site(app):
    frame = FRAME.assign(site=FRAME["site"].where(FRAME.index % 4 > 0))
    job = app.wait(app.submit({"discover": True, "encoder": "demo"}, **audit_parts(BIASED, frame)))
    route = f"/explanations/{job['id']}"
    site, _ = app.http.get(f"{route}/report").json()["metadata"]
    assert {entry["value"]: entry["images"] for entry in site["values"]} == frame["site"].value_counts().to_dict()
    rules = [{"expect": "not_relied_on", "concept": "site=A", "class": "covid"}]
    (rule,) = app.http.post(f"{route}/gate", json={"rules": rules}).json()["rules"]
    assert (rule["verdict"], rule["presence"]["absent"]) == ("fail", frame["site"].isin(["B", "C"]).sum())
    assert rule["checks"][0]["effect"] == pytest.approx(site["values"][0]["reliance"])
