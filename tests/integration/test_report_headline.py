"""What the report opens on, in a real browser: drivers, reliance, and the warning that concepts are unreadable."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import launched
from tests.support.gating import confounded, in_memory
from tests.support.pages import offline, page_of
from tests.support.samples import CONCEPTS, parts, planted
from uace import Explanation
from uace.pipelines.explanation import pipeline


@pytest.fixture(scope="module")
def browser():
    with launched() as opened:
        yield opened


def results(job):
    return Explanation(job).report.methods["uace"].classes


def test_a_class_opens_on_its_drivers_and_their_near_synonyms(browser, tmp_path):
    probe = planted(n=300)
    twin = probe.similarities[:, :1] + 1e-5 * np.random.default_rng(0).normal(size=(300, 1))
    job = in_memory(**parts(probe, [*CONCEPTS, "<i>aileron"], similarities=np.hstack([probe.similarities, twin])))
    (driver,) = results(job)[0].drivers
    assert set(driver.concepts) == {"wing", "<i>aileron"}
    with offline(browser, tmp_path / "report.html", page_of(job, top=1), 390, "#class=0") as page:
        expect(page.locator("#verdict .drivers", has_text=" or ".join(driver.concepts))).to_be_visible()
        members = [f"{name} {share:.0%}" for name, share in zip(driver.concepts, driver.probabilities, strict=True)]
        expect(page.locator("#drivers .member")).to_have_text(members)
        expect(page.locator("#drivers .weight")).to_contain_text(f"for the class, with a weight of {driver.weight:.2f}")
        expect(page.locator("#headline bdi")).to_have_text([entry.concept for entry in results(job)[0].headline])
        expect(page.locator("#headline .mean")).to_have_count(0)
        page.locator("#drivers .member").last.click()
        expect(page.locator("#evidence h2")).to_contain_text(driver.concepts[1])


def test_with_labels_the_page_leads_with_reliance(browser, tmp_path):
    job = in_memory(**confounded(6).parts)
    sky = next(entry for entry in results(job)[0].headline if entry.concept == "sky")
    with offline(browser, tmp_path / "report.html", page_of(job), anchor="#class=0") as page:
        expect(page.locator("#verdict .relied-on").first).to_contain_text(f"sky {sky.reliance:.2f}")
        first_number = page.locator("#headline button.row", has_text="sky").locator(".cell").first
        expect(first_number).to_contain_text("{:.2f} {:.2f} to {:.2f}".format(sky.reliance, *sky.reliance_interval))


def test_a_class_with_no_driver_says_so(browser, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 40))
    logits = values @ rng.choice([-1, 1], size=(40, 3)) + rng.normal(size=(300, 3))
    names = [f"c{k}" for k in range(40)]
    job = in_memory(**parts(None, names, features=values, logits=logits, similarities=0.2 + 0.02 * values))
    assert [(result.explained, result.drivers) for result in results(job)] == [(True, [])] * 3
    with offline(browser, tmp_path / "report.html", page_of(job)) as page:
        expect(page.locator("#verdict .no-driver")).to_have_count(3)
        expect(page.locator("#drivers .no-driver")).to_be_visible()


def test_two_classes_that_mirror_each_other_share_one_table(browser, tmp_path):
    probe = planted()
    job = in_memory(**parts(probe, logits=probe.logits[:, [0]] * [1, -1], class_names=["plane", "car"]))
    with offline(browser, tmp_path / "report.html", page_of(job)) as page:
        expect(page.locator("#verdict .leading dt")).to_have_text(["car"])
        expect(page.locator("#class")).to_be_hidden()
        expect(page.locator("#drivers .weight b")).to_have_text("against")
        page.locator("#opposite a").click()
        expect(page.locator("#shown")).to_contain_text("plane")
        expect(page.locator("#drivers .weight b")).to_have_text("for")


def test_a_report_on_unreadable_concepts_says_that_first_and_names_none(browser, tmp_path, monkeypatch):
    def with_decoys_that_follow_the_logits(*arguments):
        found = measure(*arguments)
        decoys = np.tile(found.rows.logits, 30) + 0.1 * np.random.default_rng(1).normal(size=(120, 90))
        return replace(found, rows=replace(found.rows, decoys=decoys))

    measure = pipeline.measure
    monkeypatch.setattr(pipeline, "measure", with_decoys_that_follow_the_logits)
    job = in_memory(**parts())
    with offline(browser, tmp_path / "report.html", page_of(job)) as page:
        assert page.locator("main > header + *").get_attribute("id") == "unreadable"
        expect(page.locator("#verdict .leading, #headline button, #drivers li")).to_have_count(0)
        expect(page.locator("[data-code=concepts_not_readable]")).to_be_visible()
        decoys = job.summary.decoys[int(page.input_value("#class"))]
        expect(page.locator("#fit")).to_contain_text(f"±{decoys.effect:.2f}")
