"""The report's classes in a real browser: it shows what its address asks for, or says that it cannot."""

import email

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import audits
from tests.support.browser import FIREFOX, launched
from tests.support.gating import in_memory
from tests.support.pages import offline, page_of, split_words
from tests.support.samples import parts, planted
from uace import Explanation
from uace.report import class_data
from uace.report.comparison_page import render_comparison

CONCEPTS = [f"c{k}" for k in range(40)]


@pytest.fixture(scope="module")
def browser():
    with launched() as opened:
        yield opened


@pytest.fixture(scope="module")
def job():
    """The model never predicts a cat."""
    probe = planted(k=40)
    logits = probe.logits - [0, 0, 100]
    head = np.linalg.lstsq(probe.features, probe.logits)[0].T
    return in_memory({"methods": ["uace", "tcav"]}, **parts(probe, CONCEPTS, logits=logits, head_weight=head))


def importances(job, index, method="uace"):
    return {entry.concept: entry for entry in Explanation(job).report.methods[method].classes[index].importances}


def numbers(text):
    return [float(word.replace("−", "-")) for word in text.replace(",", "").split() if word[-1].isdigit()]


def notices(page):
    return page.locator("#notices p").evaluate_all("all => all.map(notice => notice.dataset.code)")


def visit(page, anchor):
    page.evaluate("anchor => new Promise(done => { onhashchange = () => done(); location.hash = anchor; })", anchor)


def test_what_the_address_names_and_the_report_lacks_is_not_replaced(browser, job, tmp_path):
    content = page_of(job, classes=["car"], concepts=["c1", "c7"], methods=["uace"])
    with offline(browser, tmp_path / "report.html", content, anchor="#class=0") as page:
        for anchor, code, rows in (
            ("class=99", "no_class", 0),
            ("class=1&method=tcav", "no_method", 0),
            ("class=1&concept=c2", "concept_left_out", 2),
            ("class=1&concept=stamp", "no_concept", 2),
            ("class=0", "no_class", 0),
        ):
            visit(page, anchor)
            assert (notices(page), page.locator("#plot button.row").count()) == ([code], rows)
            expect(page.locator("[aria-pressed=true]")).to_have_count(0)
            expect(page.locator("#evidence")).to_be_hidden()
        expect(page.locator("#class")).to_have_value("")
        page.select_option("#class", "1")
        assert notices(page) == []


def test_a_filtered_report_says_among_how_many_its_ranks_are(browser, job, tmp_path):
    last = list(importances(job, 1))[-1]
    with offline(browser, tmp_path / "report.html", page_of(job, concepts=["c1", last]), anchor="#class=1") as page:
        assert page.locator("#plot .rank").all_inner_texts() == ["1", "40"]
        expect(page.locator("#fit")).to_contain_text("2 of 40")
        expect(page.locator("#side-by-side")).to_contain_text("among all 40")


@pytest.mark.skipif(bool(FIREFOX), reason="Only Chromium saves a page as one file.")
def test_a_copy_that_the_browser_saves_as_one_file_names_the_class_it_shows(browser, job, tmp_path):
    with offline(browser, tmp_path / "report.html", page_of(job)) as page:
        page.select_option("#class", "1")
        page.select_option("#method", "tcav")
        rows = page.locator("#plot button.row").all_text_contents()
        snapshot = page.context.new_cdp_session(page).send("Page.captureSnapshot")["data"]
    page = browser.new_page(java_script_enabled=False)
    page.set_content(email.message_from_string(snapshot).get_payload(0).get_payload(decode=True).decode())
    assert (page.input_value("#class"), page.input_value("#method")) == ("1", "tcav")
    assert page.locator("#plot button.row").all_text_contents() == rows
    assert "car" in page.locator("#shown").inner_text()


def test_any_concept_can_be_looked_up_and_its_intervals_are_printed(browser, job, tmp_path):
    wanted = list(importances(job, 1).values())[20]
    with offline(browser, tmp_path / "report.html", page_of(job, top=2), 390, "#class=1") as page:
        expect(page.locator("#plot button.row")).to_have_count(2)
        page.get_by_label("Look up a concept").fill(wanted.concept.upper())
        row = page.locator("#plot [aria-pressed=true]")
        assert (row.locator("bdi").inner_text(), row.locator(".rank").inner_text()) == (wanted.concept, "21")
        for cell, expected in (
            (".mean .number", [wanted.mean, *wanted.credible_interval]),
            (".effect .number", [wanted.effect, *wanted.effect_interval]),
        ):
            expect(row.locator(f"{cell} small")).to_be_visible()
            assert numbers(row.locator(cell).inner_text()) == pytest.approx(expected, abs=0.06)
        shown = numbers(row.locator(".score").inner_text())
        assert shown == pytest.approx([wanted.score, wanted.variance], rel=0.01)
        expect(page.locator("#evidence h2")).to_contain_text(wanted.concept)
        page.get_by_role("button", name="Show all 40").click()
        page.reload()
        assert page.locator("#plot button.row bdi").all_inner_texts() == list(importances(job, 1))


def test_a_page_too_large_for_every_concept_says_how_to_get_one(browser, job, tmp_path, monkeypatch):
    monkeypatch.setattr(class_data, "_MOST_ROWS_TO_LOOK_UP", 0)
    name = list(importances(job, 1))[20]
    content = page_of(job, top=2, methods=["uace"])
    with offline(browser, tmp_path / "report.html", content, anchor=f"#class=1&concept={name}") as page:
        assert notices(page) == ["concept_left_out"]
        expect(page.locator("#notices code")).to_contain_text("--class-index 1 --top all")


def test_a_class_that_is_never_predicted_says_so_beside_its_ranking(browser, job, tmp_path):
    with offline(browser, tmp_path / "report.html", page_of(job)) as page:
        assert (page.input_value("#class") != "2", notices(page)) == (True, [])
        expect(page.locator("#verdict").get_by_text("cat", exact=True)).to_have_count(0)
        page.select_option("#class", "2")
        assert notices(page) == ["class_never_predicted"]


def test_methods_show_the_score_that_orders_them_their_direction_and_their_agreement(browser, job, tmp_path):
    by_method = [importances(job, 0, method) for method in ("uace", "tcav")]
    with offline(browser, tmp_path / "report.html", page_of(job), anchor="#class=0&method=tcav") as page:
        names = page.locator("#plot button.row bdi").all_inner_texts()
        scores = [numbers(text)[0] for text in page.locator("#plot .score").all_inner_texts()]
        assert scores == sorted(scores, reverse=True)
        assert scores == pytest.approx([by_method[1][name].score for name in names], rel=0.01)
        for name, *cells in (row.split("\t") for row in page.locator("#side-by-side tbody tr").all_inner_texts()):
            rows = [method[name] for method in by_method]
            assert cells == [f"{row.rank} {'for' if row.score > 0 else 'against'}" for row in rows]
        (pair,) = job.summary.agreement
        expected = [pair.classes, pair.top_10_overlap, pair.kendall_tau, pair.rank_distance]
        assert numbers(page.locator("#agreement tbody").inner_text()) == pytest.approx(expected, abs=0.006)


def test_no_table_splits_a_word_on_a_phone(browser, tmp_path):
    import pandas

    scenes = audits.probe()
    classes = ["Abyssinian", "Bengal cat"]
    labels = pandas.DataFrame({"image": scenes.names, "label": np.array(classes)[scenes.labels]})
    labels["hospital"] = np.where(scenes.marked, "Northern general", "Southern")
    options = {"discover": True, "edits": [{"name": "greyscale", "kind": "grey"}], "repair": {"concept": "watermark"}}
    options["methods"] = ["uace", "ycbm", "ocbm", "bayes"]
    cheat, honest = (
        audits.audit(
            audits.model(weight), scenes.images, classes, options, labels=labels, concepts=["red", "dots"]
        )._job
        for weight in (0.8, 0)
    )
    for content, part in ((page_of(cheat), "#metadata, #repair"), (render_comparison(cheat, honest), ".changes")):
        with offline(browser, tmp_path / "page.html", content, 390) as page:
            assert (page.locator(part).count() > 0, split_words(page)) == (True, [])
