"""The web app's list, access and demo in a real browser: with no keys, and with keys behind a path prefix."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_usable
from tests.support.samples import encoded, finish, parts, problem
from tests.support.servers import Stack
from tests.support.site import MARKUP, PROBE, WITH_KEYS, press
from uace_service.store import keys, listing


def test_the_list_filters_by_its_address_and_leads_to_a_comparison(page, site):
    expect(page.get_by_text("not hers")).to_have_count(0)
    assert_usable(page)
    page.get_by_label("Name or id").fill("ALERT(1)> 0.8")
    page.select_option("[name=verdict]", "fail")
    press(page, "Filter")
    expect(page.locator("tbody .name")).to_have_text([f"{MARKUP} 0.8"])
    assert "verdict=fail" in page.url
    page.goto(f"{site.url}/?q=%25")
    expect(page.get_by_text("No job matches")).to_be_visible()

    page.goto(f"{site.url}/")
    page.locator("tbody .tag").last.click()
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("#compare")).to_be_disabled()
    for box in page.locator("tbody input").all():
        box.check()
    press(page, "Compare two ticked jobs")
    expect(page.locator(".changes").first).to_contain_text(f"{MARKUP}: watermark")
    assert_usable(page)


def test_another_owners_pages_are_not_found(page, site):
    ends = "", "/rules", "/rules.json", "/label?concept=wing", "/annotations.csv?concept=wing"
    paths = [f"/app/jobs/{site.foreign}{end}" for end in ends]
    paths += [f"/app/new?from={site.foreign}", f"/app/compare?job={site.cheat}&job={site.foreign}"]
    paths += [f"/explanations/{site.foreign}/{end}" for end in ("report.html", f"compare/{site.cheat}/report.html")]
    for path in paths:
        assert page.goto(site.url + path).status == 404
        expect(page.get_by_role("link", name="Back to your jobs")).to_be_visible()
    assert_usable(page)


def test_a_change_needs_a_pages_token_and_a_program_gets_no_page(site):
    with httpx.Client(base_url=site.url, trust_env=False) as http:

        def token():
            return re.search(r'name="csrf" value="(\w+)"', http.get("/app/sign-in").text)[1]

        if site.key:
            signed_in = http.post("/app/sign-in", data={"csrf": token(), "key": site.key, "wanted": "//elsewhere"})
            assert signed_in.headers["location"] == "/tools/uace/"
            assert "HttpOnly" in signed_in.headers["set-cookie"]
            problem(http.delete(f"/explanations/{site.cheat}"), 401)
        own = http.get(f"/app/jobs/{site.cheat}")
        assert (own.status_code, own.headers["cache-control"]) == (200, "no-store")
        assert "unsafe" not in re.search(r'Content-Security-Policy" content="([^"]+)', own.text)[1]
        ends = "cancel", "clear", "delete", "rules", "keep", "label", "marks"
        for path in ("new", "uploads", "demo", *(f"jobs/{site.cheat}/{end}" for end in ends)):
            assert problem(http.post(f"/app/{path}", data={"csrf": "0"}), 403)["code"] == "stale_form"
        elsewhere = {"Sec-Fetch-Site": "same-site"}
        problem(http.post(f"/app/jobs/{site.cheat}/delete", data={"csrf": token()}, headers=elsewhere), 403)
        for end in ends:
            problem(http.post(f"/app/jobs/{site.foreign}/{end}", data={"csrf": token(), "marks": "{}"}), 404)
        problem(http.get("/explanations/none", headers={"Accept": "text/html"}), 404)


@pytest.mark.parametrize("site", [WITH_KEYS], indirect=True)
def test_signing_out_or_revoking_the_key_ends_a_session(page, site):
    (cookie,) = page.context.cookies()
    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    assert keys.owner_of_session(site.db, cookie["value"]) is None
    page.goto(wanted := f"{site.url}/explanations/{site.cheat}/report.html?top=1")
    page.get_by_label("API key").fill("wrong")
    press(page, "Sign in")
    expect(page.locator("main .problem")).to_contain_text("unknown or revoked")
    assert_usable(page)
    page.get_by_label("API key").fill(other := keys.create(site.db, "ann"))
    press(page, "Sign in")
    expect(page.locator("h1")).not_to_have_text("Sign in")
    page.wait_for_load_state()
    assert page.url == wanted
    keys.revoke(site.db, other.split("_")[1])
    assert page.goto(f"{site.url}/").status == 401

    with httpx.Client(base_url=site.url, trust_env=False, auth=("", site.key)) as http:
        assert http.get("/").status_code == 200
        problem(http.delete(f"/explanations/{site.cheat}"), 401)
        assert "Basic" in http.get(wanted, auth=None, headers={"Accept": "text/html"}).headers["www-authenticate"]


def test_the_command_line_keeps_a_gate_and_saves_a_comparison(site, tmp_path):
    job_id, page = finish(site.stack.backend, {}, site.owner, **parts()), tmp_path / "comparison.html"
    site.stack.environment |= {"UACE_URL": site.url} | ({"UACE_API_KEY": site.key} if site.key else {})
    assert site.stack.run("gate", job_id, "--rules", '[{"expect": "faithful", "min_r2": 1}]', "--keep").returncode == 1
    assert listing.get(site.db, site.owner, job_id).verdict == "fail"
    assert site.stack.run("compare", site.honest, site.cheat, "--output", str(page)).returncode == 0
    assert ("connect-src &#39;none&#39;" in page.read_text(), "watermark" in page.read_text()) == (True, True)


def test_a_newcomer_runs_the_demo_and_then_folders_of_their_own(browser, tiny_model, pictures, tmp_path):
    from timm.models._hub import save_for_hf

    save_for_hf(tiny_model, tmp_path / "mödel", {"label_names": ["circle", "square", "triangle"]})
    (pictures / "circle").rename(pictures / "Circle")
    (pictures / "Circle" / f"{'é' * 90}.png").write_bytes(encoded(PROBE.images[PROBE.names[0]]))
    with Stack(tmp_path / "service", default_encoder="demo") as stack:
        page = browser.new_page()
        page.goto(stack.start().url)
        assert_usable(page)
        press(page, "Run the demo")
        expect(page.locator("#verdict strong").first).to_have_text("The model relies on 'watermark'", timeout=200_000)
        page.get_by_role("link", name="Open the report").click()
        assert_usable(page)

        page.goto(f"{stack.url}/app/new")
        page.locator("[data-field=model] [webkitdirectory]").set_input_files(tmp_path / "mödel")
        page.locator("[data-field=dataset] [webkitdirectory]").set_input_files(pictures)
        page.get_by_role("radio", name="Explanation").check()
        page.locator("[name=concept_lines]").fill("red\nblue")
        press(page, "Start the job")
        expect(page.locator("#verdict")).to_contain_text("of the 41 images", timeout=200_000)
