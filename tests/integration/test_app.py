"""The web app in a real browser: with no keys, and with keys behind a path prefix."""

import io
import json
import re
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import audits
from tests.support.browser import assert_usable, launched
from tests.support.samples import TINY_MODEL, encoded, finish, lines, npz, parts, problem, zipped
from tests.support.servers import Stack
from uace import Client, UaceError
from uace.contract.jobs import Progress
from uace.inputs.annotations import read_annotations
from uace_service.settings import ServiceSettings
from uace_service.store import jobs, keys, leases, listing

MARKUP = "<img src=x onerror=alert(1)>"
PROBE = audits.probe(120, together=0.7)
NAMES = [f"{name.partition('/')[0]}/{MARKUP}{row}.png" for row, name in enumerate(PROBE.names)]
RULE = {"expect": "not_relied_on", "concept": "watermark"}


@pytest.fixture(scope="module")
def browser():
    with launched() as opened:
        yield opened


def finished(stack, owner, leaning, **options):
    logits = audits.logits(audits.model(leaning), PROBE.images.values())
    return finish(
        stack.backend,
        {"encoder": "demo", "name": f"{MARKUP} {leaning}", "tags": {"<b>": MARKUP}} | options,
        owner,
        activations=npz(features=logits, logits=logits, images=NAMES, labels=PROBE.labels, class_names=[MARKUP, "b"]),
        dataset=zipped(dict(zip(NAMES, map(encoded, PROBE.images.values()), strict=True))),
        concepts=lines(["watermark", "red", "blue"]),
    )


@pytest.fixture(scope="module", params=["no keys", "keys and a prefix"])
def site(request, tmp_path_factory):
    """It has no worker, so a job stays as a test leaves it."""
    prefix = "/tools/uace" if request.param != "no keys" else ""
    with Stack(tmp_path_factory.mktemp("app"), **({"path_prefix": prefix} if prefix else {})) as stack:
        db, owner = stack.start(worker=False).backend.db, "ann" if prefix else "local"
        key = keys.create(db, owner) if prefix else None
        cheat = finished(stack, owner, 0.8, gates=[RULE])
        honest, foreign = finished(stack, owner, 0), finish(stack.backend, {"name": "not hers"}, "bob", **parts())
        url, ids = stack.url + prefix, {"cheat": cheat, "honest": honest, "foreign": foreign}
        yield SimpleNamespace(stack=stack, db=db, url=url, key=key, owner=owner, **ids)


@pytest.fixture
def page(browser, site):
    opened, trouble = browser.new_page(), []
    opened.set_default_timeout(20_000)
    for event in ("pageerror", "dialog"):
        opened.on(event, lambda what: trouble.append(what))
    opened.on("console", lambda said: re.search("Content.Security.Policy", said.text) and trouble.append(said.text))
    opened.goto(f"{site.url}/")
    if site.key:
        opened.get_by_label("API key").fill(site.key)
        opened.get_by_role("button", name="Sign in").click()
        expect(opened.locator("#who")).to_have_text("ann")
    yield opened
    opened.close()
    assert trouble == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path().read_bytes()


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


def test_a_refusal_stands_beside_its_field_and_a_job_is_followed_to_its_end(page, site, tiny_checkpoint, pictures):
    sent = []
    page.on("request", lambda request: "/uploads" in request.url and sent.append(request.url))
    (pictures.parent / "model").write_bytes(tiny_checkpoint)
    page.goto(f"{site.url}/app/new")
    page.locator("[data-field=model] [type=file]").first.set_input_files(pictures.parent / "model")
    (pictures.parent / "images.zip").write_bytes(zipped({f"{at}.png": b"" for at in range(5)}))
    page.locator("[data-field=dataset] [type=file]").first.set_input_files(pictures.parent / "images.zip")
    page.locator("[name=name]").fill(MARKUP)
    press(page, "Start the job")
    expect(page.locator("[data-field=architecture] .problem")).to_contain_text("is missing")
    assert_usable(page)
    page.locator("[name=architecture]").fill(TINY_MODEL["architecture"])
    press(page, "Start the job")
    expect(page.locator("[data-field=preprocess] > .problem")).to_contain_text('"size": [160, 160]')
    assert_usable(page)
    page.locator("[name=size]").fill("32")
    press(page, "Start the job")
    expect(page.locator("h2")).to_contain_text("Waiting for a worker")
    assert len(sent) == 2

    settings = site.stack.backend.settings
    claim = jobs.claim(site.db, page.url.rpartition("/")[2], settings.model_copy(update={"lease_seconds": 600}))
    for done in (10, 20):
        leases.renew(site.db, claim, Progress(stage="images", done=done, total=1000), settings)
        expect(page.locator("main")).to_contain_text(f"{done} of 1,000")
    expect(page.locator("#time-left")).to_contain_text("left in this step")
    leases.fail(site.db, claim, UaceError("invalid_model", f"`model` has {MARKUP!r}."))
    expect(page.locator("#verdict")).to_contain_text(f"model has '{MARKUP}'")
    assert_usable(page)

    page.get_by_role("link", name="Run again with changes").click()
    expect(page.locator("[name=name]")).to_have_value(MARKUP)
    page.locator("[name=class_names]").fill("a, b, c")
    press(page, "Start the job")
    press(page, "Cancel")
    expect(page.locator("h2")).to_have_text("The job was cancelled")
    again = listing.get(site.db, site.owner, page.url.rpartition("/")[2])
    options, inputs = listing.request_of(site.db, again)
    assert (options["model"]["class_names"], inputs, len(sent)) == (["a", "b", "c"], claim.inputs, 2)
    press(page, "Delete…")
    press(page, "Delete for good")
    expect(page.locator("h1")).to_have_text("Jobs")
    expect(page.locator(f"[href$='{again.id}']")).to_have_count(0)


def test_labels_settle_a_rule_which_is_kept_and_charted(page, site):
    page.goto(f"{site.url}/app/jobs/{site.honest}")
    assert_usable(page)
    page.get_by_role("link", name="Try rules").click()
    page.get_by_label("Concept or edit").fill("watermark")
    page.get_by_label("Tolerance").fill("7")
    press(page, "Add and judge")
    expect(page.get_by_role("alert")).to_contain_text("less than or equal to 1")
    page.get_by_label("Tolerance").fill("0,25")
    press(page, "Add and judge")
    expect(page.locator("#verdict h2")).to_contain_text("inconclusive")
    assert_usable(page)

    press(page, "Label images")
    expect(page.locator(".tile")).to_have_count(60)
    truth = dict(zip(NAMES, PROBE.marked.tolist(), strict=True))
    shown = page.locator(".tile img").evaluate_all("images => images.map(image => image.alt)")
    page.keyboard.type("yb" + "".join("y" if truth[name] else "n" for name in shown))
    press(page, "More images")
    expect(page.locator(".tile")).to_have_count(120)
    assert_usable(page)
    saved = read_annotations(io.BytesIO(downloaded(page, "Download as annotations")), ["watermark"], ServiceSettings())
    assert dict(zip(saved.images, saved.values[:, 0], strict=True)) == {name: truth[name] for name in shown}
    press(page, "Use in a rule")
    expect(page.locator("#verdict h2")).to_contain_text("pass")
    (rule,) = json.loads(downloaded(page, "Download the rules"))["rules"]
    assert (rule["tolerance"], set(rule["present"])) == (0.25, {name for name in shown if truth[name]})

    press(page, "Keep as the job's verdict")
    page.get_by_role("link", name="Open the report").click()
    expect(page.locator("#verdict")).to_contain_text("added after the job ran")
    job = listing.get(site.db, site.owner, site.honest)
    assert job.verdict == "pass"
    page.get_by_role("link", name="The job's page").click()
    page.locator("header .tag").click()
    page.get_by_role("link", name="Chart this tag's rules").click()
    with Client(site.url, api_key=site.key) as client:
        gates = [client.report(job_id).gate for job_id in (site.cheat, site.honest)]
    sizes = [f"{abs(gate.rules[0].checks[0].effect):.2f}" for gate in gates]
    expect(page.locator(".trend g title")).to_have_text([f"{MARKUP} 0.8: {sizes[0]}", f"{MARKUP} 0: {sizes[1]}"])
    assert_usable(page)


def test_another_owners_pages_are_not_found(page, site):
    paths = [f"/app/jobs/{site.foreign}{end}" for end in ("", "/rules", "/label?concept=wing")]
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
        for path in (
            "new",
            "uploads",
            "demo",
            *(f"jobs/{site.cheat}/{end}" for end in ("cancel", "delete", "rules", "label")),
        ):
            assert problem(http.post(f"/app/{path}", data={"csrf": "0"}), 403)["code"] == "stale_form"
        elsewhere = {"Sec-Fetch-Site": "same-site"}
        problem(http.post(f"/app/jobs/{site.cheat}/delete", data={"csrf": token()}, headers=elsewhere), 403)
        for end in ("cancel", "delete", "rules", "label"):
            problem(http.post(f"/app/jobs/{site.foreign}/{end}", data={"csrf": token()}), 404)
        problem(http.get("/explanations/none", headers={"Accept": "text/html"}), 404)


@pytest.mark.parametrize("site", ["keys and a prefix"], indirect=True)
def test_signing_out_or_revoking_the_key_ends_a_session(page, site):
    (cookie,) = page.context.cookies()
    press(page, "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in")
    assert keys.owner_of_session(site.db, cookie["value"]) is None
    page.goto(wanted := f"{site.url}/explanations/{site.cheat}/report.html?top=1")
    page.get_by_label("API key").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    assert_usable(page)
    page.get_by_label("API key").fill(other := keys.create(site.db, "ann"))
    press(page, "Sign in")
    expect(page).to_have_url(wanted)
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
