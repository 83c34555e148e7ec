"""A gate's advice can be followed."""

import json
import re

from tests.support.audits import audit, model, probe


def test_the_advice_for_a_standard_edit_gives_the_edit_that_runs_on_every_image():
    images = probe().images
    sampled = audit(model(watermark=0.3), images)
    rule = {"concept": "edges swapped", "expect": "not_relied_on", "class": "red"}
    (first,) = sampled.gate([rule]).rules[0].checks
    low, high = first.effect_interval
    rule["tolerance"] = abs(first.effect) + 0.8 * (high - low) / 2
    (check,) = sampled.gate([rule]).rules[0].checks
    assert check.verdict == "inconclusive"

    edit = json.loads(re.search(r"only a sample, so add (\{.*\}) to `edits`", check.reason)[1])
    whole = audit(model(watermark=0.3), images, edits=[edit], options={"discover": True})
    assert [one.images for one in whole.report.edits if one.name == "edges swapped"] == [len(images)]
    low_after, high_after = whole.gate([rule]).rules[0].checks[0].effect_interval
    assert high_after - low_after < 0.85 * (high - low)
