"""The HTML report in a real browser, and the CSV report."""

import csv
import io

import numpy as np
import pytest
from playwright.sync_api import expect

from benchmarks.servers import until
from tests.support.browser import launched
from tests.support.pages import offline
from tests.support.samples import TINY_MODEL, parts, planted, zipped

MARKUP = "</script><img src=x onerror=alert(1)>"
NAMES = [MARKUP, "=1+1", "+plus", "-minus", "@sum", "__proto__"]


@pytest.fixture(scope="module")
def browser():
    with launched() as opened:
        yield opened


@pytest.fixture(scope="module")
def awkward(embedded):
    rules = [
        {"class": 1, "concept": "=1+1", "expect": "negative"},
        {"class": 0, "concept": MARKUP, "expect": "positive"},
    ]
    options = {"name": MARKUP, "tags": {"<b>": MARKUP}, "gates": rules, "methods": ["uace", "ycbm", "tcav"]}
    given = parts(
        planted(n=90),
        NAMES,
        class_names=[MARKUP, "=cmd|' /c calc'!A0", "cät; =1"],
        head_weight=-np.linalg.lstsq(planted(n=90).features, planted(n=90).logits)[0].T,
    )
    return embedded.wait(embedded.submit(options, **given))


@pytest.mark.parametrize("width", [1100, 360])
def test_the_report_leads_with_the_verdict_and_keeps_text_as_text(browser, embedded, awkward, tmp_path, width):
    content = embedded.http.get(awkward["links"]["report_html"]).content
    with offline(browser, tmp_path / "report.html", content, width) as page:
        assert page.locator("section").first.get_attribute("id") == "verdict"
        expect(page.locator("#verdict strong").first).to_have_text("The score does not fall enough with '=1+1'")
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator("#verdict h2")).to_contain_text("✕ fail")
        expect(page.locator("#plot [aria-pressed=true]")).to_contain_text("=1+1")  # It opens at the class that failed.
        page.select_option("#class", index=0)
        expect(page.locator("#plot button.row").first).to_contain_text(MARKUP)
        first = embedded.report(awkward["id"])["methods"]["uace"]["classes"][0]["importances"][0]
        label = "{:.2f} {:.2f} to {:.2f}".format(first["effect"], *first["effect_interval"])
        expect(page.locator("#plot button.row").first.locator(".effect")).to_have_text(label.replace("-", "−"))
        page.locator("#plot").get_by_role("button", name="__proto__").click()
        expect(page.locator("#evidence h2")).to_contain_text("__proto__")
        expect(page.locator("#side-by-side th")).to_have_text(["Concept", "uace", "ycbm", "tcav"])
        page.select_option("#method", "tcav")
        against = page.locator("#plot button.row").last  # The head was turned round, so the class's own concept.
        expect(against).to_contain_text(MARKUP)
        assert against.locator("circle").first.get_attribute("cx") == "0%"
        page.locator("#plot").get_by_role("button", name="Mean", exact=True).click()
        expect(page.get_by_text("0.5 is no effect")).to_be_visible()
        page.select_option("#method", "ycbm")
        expect(page.locator("#plot circle")).to_have_count(0)
        expect(page.locator("img")).to_have_count(0)


def test_evidence_images_are_inside_the_file(browser, embedded, scene_files, tiny_checkpoint, tmp_path):
    options = {"model": TINY_MODEL, "encoder": "demo", "method_options": {"uace": {"tuning": "paper"}}}
    job_id = embedded.submit(options, model=tiny_checkpoint, dataset=zipped(scene_files), concepts=b"red\nwatermark")
    evidence = embedded.report(job_id)["concepts"][0]["evidence"]
    with offline(
        browser, tmp_path / "r.html", embedded.http.get(f"/explanations/{job_id}/report.html").content
    ) as page:
        page.locator("#plot").get_by_role("button", name="red").click()
        names = [*evidence["most"], *evidence["ambiguous"], *evidence["least"]]
        assert [image.get_attribute("alt") for image in page.locator("#evidence img").all()] == names
        page.wait_for_function("() => [...document.images].every(image => image.complete)")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [32] * len(names)
        page.locator("#evidence img").first.click()
        assert page.locator("dialog img").bounding_box()["width"] > 400


def test_a_thousand_classes(browser, embedded, tmp_path):
    probe, names = planted(k=40), [f"c{k}" for k in range(40)]
    logits = np.hstack([probe.logits @ np.random.default_rng(0).normal(size=(3, 999)), np.zeros((120, 1))])
    given = parts(probe, names, logits=logits, class_names=[f"kind {at}" for at in range(1000)])
    content = embedded.http.get(embedded.wait(embedded.submit(**given))["links"]["report_html"]).content
    assert len(content) < 1_500_000
    with offline(browser, tmp_path / "report.html", content, 360) as page:
        expect(page.locator("#class option")).to_have_count(1000)
        expect(page.locator("#plot button.row")).to_have_count(15)
        page.fill("#filter", "KIND 999")
        expect(page.locator("#notices")).to_contain_text("do not explain")
        page.fill("#filter", "1")
        expect(page.locator("#class")).to_have_value("1")
        page.fill("#filter", "no such class")
        expect(page.locator("#notices")).to_have_text("No class matches.")
        expect(page.locator("#plot button.row")).to_have_count(0)


def test_the_address_and_a_saved_copy_keep_names_and_numbers_together(browser, embedded, tmp_path):
    names, rules = [f"c{k}" for k in range(40)], [{"expect": "important", "concept": "c39", "tolerance": 1}]
    job_id = embedded.submit({"methods": ["uace", "bayes"], "gates": rules}, **parts(planted(k=40), names))
    methods = embedded.report(job_id)["methods"]
    content = embedded.http.get(f"/explanations/{job_id}/report.html", params={"top": 2}).content

    def assert_shows(page, index, method):
        expect(page.locator("#class")).to_have_value(str(index))
        expect(page.locator("#method option")).to_have_text(list(methods))
        expect(page.locator("#method")).to_have_value(method)
        ranks = {
            m: {row["concept"]: row["rank"] for row in methods[m]["classes"][index]["importances"]} for m in methods
        }
        rows = [button.locator("bdi").inner_text() for button in page.locator("#plot button.row").all()]
        assert "c39" in rows
        assert page.locator("#plot .rank").all_inner_texts() == [str(ranks[method][name]) for name in rows]
        table = [
            line.split()[:2] + line.split()[3:4] for line in page.locator("#side-by-side tbody tr").all_inner_texts()
        ]
        assert len(table) >= 5
        assert table == [[name, str(ranks["uace"][name]), str(ranks["bayes"][name])] for name, *_ in table]

    with offline(browser, tmp_path / "report.html", content) as page:
        page.select_option("#class", "1")
        page.select_option("#method", "bayes")
        page.select_option("#class", "2")
        page.evaluate("history.back()")
        assert_shows(page, 1, "bayes")
        page.reload()
        assert_shows(page, 1, "bayes")
        saved = page.content().encode()
    with offline(browser, tmp_path / "saved.html", saved) as page:
        page.select_option("#class", "2")
        page.select_option("#method", "bayes")
        assert_shows(page, 2, "bayes")


def test_the_csv_has_the_reports_numbers_and_no_formula(embedded, awkward):
    response = embedded.http.get(awkward["links"]["report_csv"], params={"method": "uace"})
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    rows = list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))
    assert {row["concept"] for row in rows} == {MARKUP, "'=1+1", "'+plus", "'-minus", "'@sum", "__proto__"}
    assert {row["class_name"] for row in rows} == {MARKUP, "'=cmd|' /c calc'!A0", "cät; =1"}
    listed = [
        row for entry in embedded.report(awkward["id"])["methods"]["uace"]["classes"] for row in entry["importances"]
    ]
    assert [(float(row["mean"]), float(row["effect_low"])) for row in rows] == [
        (row["mean"], row["effect_interval"][0]) for row in listed
    ]


@pytest.mark.parametrize("width", [1100, 360])
def test_a_heat_map_lies_over_its_image(browser, embedded, scene_files, tiny_checkpoint, tmp_path, width):
    given = {"model": tiny_checkpoint, "dataset": zipped({"<b>one.png": next(iter(scene_files.values()))})}
    options = {"model": TINY_MODEL, "grid": [2, 4]}
    links = embedded.post(options, {"Prefer": "wait=60"}, "/attributions", **given).json()["links"]
    values = np.ravel(until(lambda: embedded.http.get(links["report"]).json().get("images"))[0]["classes"][0]["values"])
    with offline(browser, tmp_path / "map.html", embedded.http.get(links["report_html"]).content, width) as page:
        expect(page.locator(".attribution h2")).to_contain_text("<b>one.png")
        cells = page.locator(".map rect")
        assert [float(cell.text_content()) for cell in cells.all()] == pytest.approx(values, rel=0.01)
        strongest = np.argsort(-np.abs(values))[:5]
        rows = page.locator(".facts tbody tr")
        for number, at in enumerate(strongest):
            mark = page.locator(".map .region").nth(number)
            assert (mark.text_content(), rows.nth(number).locator("b").inner_text()) == (str(number + 1),) * 2
            assert [float(mark.get_attribute(axis)) - 0.5 for axis in "yx"] == list(divmod(at, 4))
            value = rows.nth(number).locator("td").nth(1).inner_text().replace("−", "-")
            assert float(value) == pytest.approx(values[at], rel=0.01)
        expect(page.locator("#provenance")).to_contain_text("32 × 32 pixels, center crop of 95%")
        picture, last = page.locator(".map img").bounding_box(), cells.last.bounding_box()
        corner = [picture["x"] + 0.75 * picture["width"], picture["y"] + 0.5 * picture["height"]]
        assert [last["x"], last["y"]] == pytest.approx(corner, abs=1)
        page.mouse.move(picture["x"] + 0.4 * picture["width"], picture["y"] + 2)
        page.mouse.down()
        page.mouse.move(last["x"] - 3, last["y"] + 3)
        page.mouse.up()
        total = page.locator("output").inner_text().removeprefix("These 4 regions add up to ")
        assert float(total[:-1].replace("−", "-")) == pytest.approx(values[[1, 2, 5, 6]].sum(), rel=0.01)
