"""What the report and the comparison say and link to, without a browser."""

import re

import numpy as np
import pytest

from tests.support import audits
from tests.support.gating import confounded, in_memory
from tests.support.pages import page_of, with_rules
from uace.compare.comparison import compare
from uace.report import pages
from uace.report.comparison_page import comparison_values, render_comparison
from uace.report.overview import headline, overview

SCENES = audits.probe()
CHEAT = audits.model(watermark=0.8)
COVER = {"name": "corner", "kind": "cover", "box": [0.6, 0.7, 1, 1]}
NOT_RELIED_ON = {"expect": "not_relied_on"}


def scenes_job(network, **options):
    given = {"edits": [COVER], "facets": {}} | options
    return audits.audit(network, SCENES.images, options=given, concepts=["red", "blue", "watermark"])._job


@pytest.fixture(scope="module")
def audit():
    return scenes_job(CHEAT, discover=True, facets=audits.FACETS)


@pytest.fixture(scope="module")
def skies():
    given = confounded(6)
    return in_memory(**given.parts, annotations=given.marks)


def section(page, name):
    return page.partition(f'id="{name}"')[2].partition("</section>")[0]


def rule_links(page):
    rules = section(page, "verdict").partition("</ul>")[0]
    return {name: anchor.replace("&amp;", "&") for anchor, name in re.findall(r'href="#([^"]*)"><bdi>(\w+)', rules)}


def test_a_rule_on_an_edit_leads_to_the_edit_and_its_failed_classes(audit):
    page = page_of(with_rules(audit, NOT_RELIED_ON | {"concept": "corner", "tolerance": 0.01}), top=1)
    assert rule_links(page) == {"red": "edit-0", "blue": "edit-0"}
    assert re.findall(r"<td><bdi>(\w+)", section(page, "edit-0")) in (["red", "blue"], ["blue", "red"])


def test_a_rule_on_a_standard_edit_leads_to_its_finding_or_nowhere(audit):
    found = next(entry for entry in audit.summary.findings if entry.kind == "edit" and entry.concept != "corner")
    number = audit.summary.findings.index(found) + 1
    page = page_of(with_rules(audit, found.rule))
    assert set(rule_links(page).values()) == {f"finding-{number}"}
    assert f'id="finding-{number}"' in page
    unfound = next(edit.name for edit in audit.summary.edits[1:] if edit.name not in repr(audit.summary.findings))
    judged = with_rules(audit, {"expect": "relied_on", "concept": unfound, "tolerance": 1})
    assert (judged.summary.gate.verdict != "pass", rule_links(page_of(judged))) == (True, {})


def test_a_filtered_report_links_only_to_what_it_holds(skies):
    job = with_rules(skies, NOT_RELIED_ON | {"concept": " SKY", "class": "plane"})
    assert rule_links(page_of(job)) == {"plane": "class=0&concept=sky"}
    for selection in ({"classes": ["cat"]}, {"concepts": ["fur"]}):
        page = page_of(job, **selection)
        assert (rule_links(page), "<bdi>plane</bdi>" in section(page, "verdict")) == ({}, True)
        assert page.count('class="notice filtered"') == 1
    assert "#class=0" not in section(page_of(job, classes=["cat"]), "verdict")


def test_the_next_step_is_for_the_rule_that_failed(audit):
    fixes = {finding.concept: finding.fix for finding in audit.summary.findings[::-1] if finding.rule}
    first, *others = (finding for finding in audit.summary.findings if finding.rule)
    failing = next(f for f in others if f.fix != first.fix and with_rules(audit, f.rule).summary.gate.verdict == "fail")
    advice = overview(with_rules(audit, failing.rule)).advice
    assert (failing.fix in advice, first.fix in advice) == (True, False)
    advice = overview(with_rules(audit, {"expect": "accurate", "min_accuracy": 1})).advice
    assert not any(fix in advice for fix in fixes.values())


def test_the_headline_on_accuracy_names_the_groups_that_failed(skies):
    rule = {"expect": "accurate", "concept": "sky", "min_accuracy": 0.6}
    (result,) = with_rules(skies, rule).summary.gate.rules
    assert {(c.class_name, c.has_concept) for c in result.checks if c.verdict == "fail"} == {
        ("car", True),
        ("cat", True),
    }
    assert re.fullmatch(r"Accuracy is too low for '(car|cat)', '(car|cat)' with 'sky'", headline(result))


def test_a_rule_says_when_its_interval_is_wider_than_the_reports(skies):
    rule = NOT_RELIED_ON | {"concept": "sky", "class": "plane"}
    alone, among = (with_rules(skies, *rules).summary.gate for rules in ([rule], [rule, rule | {"class": "*"}]))
    assert np.ptp(among.rules[0].checks[0].effect_interval) > np.ptp(alone.rules[0].checks[0].effect_interval)
    assert ("wider" in alone.rules[0].reason, "making 4 checks" in among.rules[0].reason) == (False, True)


def test_the_examples_of_an_edit_have_the_models_answers():
    network = audits.model(watermark=-0.05)  # Without colour, the watermark decides, and it points the wrong way.

    def answer(image):
        return audits.CLASSES[audits.logits(network, [image]).argmax()]

    job = scenes_job(network, edits=[{"name": "grey", "kind": "grey"}])
    images = [SCENES.images[name] for name in job.summary.edits[0].examples]
    expected = [answer(version) for image in images for version in (image, image.convert("L").convert("RGB"))]
    assert re.findall(r"(?:Before|After): <b><bdi>(\w+)", section(page_of(job), "edit-0")) == expected
    assert expected[::2] != expected[1::2]


def test_a_page_names_its_kind_files_and_networks():
    job = audits.audit(CHEAT, SCENES.images, options={"facets": audits.FACETS})._job
    job.summary.file_names = {"dataset": "<b>scenes.zip"}
    page = page_of(job)
    assert ("<title>Audit ·" in page, "<h1>Audit</h1>" in page) == (True, True)
    used = job.summary.provenance
    for name in (used.model.architecture, used.encoder.name, used.inputs["dataset"], "&lt;b&gt;scenes.zip"):
        assert name in section(page, "provenance")


def test_verdicts_by_different_rules_are_not_shown_as_a_change(skies):
    strict = with_rules(skies, NOT_RELIED_ON | {"concept": "sky"})
    lax = with_rules(skies, {"expect": "accurate", "min_accuracy": 0.1})
    assert (strict.summary.gate.verdict, lax.summary.gate.verdict) == ("fail", "pass")
    found = compare(lax, strict, None, None)
    (rules,) = found.differences
    assert (rules.what, rules.this[0]["expect"], rules.other[0]["expect"]) == ("rules", "accurate", "not_relied_on")
    assert ("same model" in found.summary, "different rules" in found.summary) == (True, True)
    assert 'class="badge' not in render_comparison(lax, strict)
    assert render_comparison(strict, strict).count('class="badge fail"') == 2
    assert compare(strict, strict, None, None).differences == []


def test_a_comparison_opens_on_its_largest_change_and_keeps_edits_apart(audit):
    honest = scenes_job(audits.model())
    found = compare(audit, honest, None, None)
    largest = found.reliance_changes[0]
    assert f"{largest.concept!r} went from {largest.other_reliance:.2f} to {largest.reliance:.2f}" in found.summary
    assert "same model" not in found.summary
    values = comparison_values(audit, honest)
    page = pages.templates.get_template("comparison_body.html").render(job_url=lambda id: f"/jobs/{id}", **values)
    assert re.findall(r'href="/jobs/([^"]+)"', page) == [honest.id, audit.id]
    by_edit, within_class = re.findall(r"<tbody>(.*?)</tbody>", section(page, "reliance-changes"), re.DOTALL)
    assert set(re.findall(r": <bdi>(\w+)", by_edit)) == {"corner"}
    assert ("watermark" in within_class, "corner" in within_class) == (True, False)
