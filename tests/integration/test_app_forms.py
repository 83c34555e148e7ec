"""Starting and following a job in a real browser, and what reloading, Back, outages and stale sessions do to that."""

import json
from datetime import timedelta
from importlib.resources import files as package_files

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_usable
from tests.support.samples import TINY_MODEL, finish, parts, zipped
from tests.support.site import MARKUP, WITH_KEYS, follow, press, request_shown, sign_in, submit
from uace import Options, UaceError
from uace.contract.jobs import Progress
from uace.storage.blobs import key_of
from uace_service.store import jobs, keys, leases, listing, tables

DEMO = package_files("uace_service.web") / "demo"
with_keys = pytest.mark.parametrize("site", [WITH_KEYS], indirect=True)


def choose(page, field, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator(f"[data-field={field}] [type=file]").first.set_input_files(file)


def job_count(site, owner=None):
    return len(jobs.ids_of(site.db, owner or site.owner))


def test_a_refusal_stands_beside_its_field_and_a_job_is_followed_to_its_end(page, site, tiny_checkpoint):
    sent = []
    page.on("request", lambda request: "/uploads" in request.url and sent.append(request.url))
    page.goto(f"{site.url}/app/new")
    choose(page, "model", f"{MARKUP}.pt", tiny_checkpoint)
    choose(page, "dataset", "images.zip", zipped({f"{at}.png": b"" for at in range(5)}))
    page.locator("[name=name]").fill(MARKUP)
    press(page, "Start the job")
    expect(page.locator("[data-field=architecture] .problem")).to_contain_text("is missing")
    assert_usable(page)
    page.locator("[name=architecture]").fill(TINY_MODEL["architecture"])
    press(page, "Start the job")
    expect(page.locator("[data-field=preprocess] > .problem")).to_contain_text('"size": [160, 160]')
    assert_usable(page)
    page.locator("[name=size]").fill("32")
    submit(page, "Start the job")
    expect(page.locator("main h2").first).to_contain_text("Waiting for a worker")
    expect(page.locator("#kind")).to_have_text("Audit")
    expect(page.locator("#inputs")).to_contain_text(f"{MARKUP}.pt")
    assert len(sent) == 2

    settings = site.backend.settings.model_copy(update={"lease_seconds": 600})
    claim = jobs.claim(site.db, page.url.rpartition("/")[2], settings)
    cancel = page.locator("#cancel").element_handle()
    for done in (10, 20):
        leases.renew(site.db, claim, Progress(stage="images", done=done, total=1000), settings)
        expect(page.locator("main")).to_contain_text(f"{done} of 1,000")
    expect(page.locator("#time-left")).to_contain_text("left in this step")
    assert cancel.evaluate("button => button.isConnected")
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    expect(page.locator("#time-left")).to_be_empty()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
    leases.fail(site.db, claim, UaceError("invalid_model", f"`model` has {MARKUP!r}."))
    expect(page.locator("#verdict")).to_contain_text(f"model has '{MARKUP}'")
    assert_usable(page)

    follow(page, "Run again with changes")
    expect(page.locator("[name=name]")).to_have_value(MARKUP)
    page.locator("[name=class_names]").fill("a, b, c")
    submit(page, "Start the job")
    submit(page, "Cancel")
    expect(page.locator("main h2").first).to_have_text("The job was cancelled")
    again = page.url
    options, files = request_shown(page, site)
    assert (options["model"]["class_names"], files["model"].name, len(sent)) == (["a", "b", "c"], f"{MARKUP}.pt", 2)
    assert {part: file.id for part, file in files.items()} == claim.inputs
    press(page, "Delete…")
    submit(page, "Delete permanently")
    expect(page.locator("h1")).to_have_text("Jobs")
    expect(page.locator(f"[href$='{again[-36:]}']")).to_have_count(0)


@with_keys
def test_the_command_lines_files_can_be_loaded_and_a_conflict_is_refused_by_name(page, site):
    wanted = json.loads((DEMO / "options.json").read_text())
    rest = {key: value for key, value in wanted.items() if key != "edits"}
    page.goto(f"{site.url}/app/new")
    page.get_by_text("Rules, edits and other options").click()
    for part, name in (("model", "model.safetensors"), ("dataset", "dataset.zip"), ("materials", "materials.zip")):
        choose(page, part, name, (DEMO / name).read_bytes())
    choose(page, "options", "options.json", json.dumps(rest).encode("utf-16"))
    choose(page, "edits", "edits.json", json.dumps({"edits": wanted["edits"]}).encode("utf-8-sig"))
    choose(page, "rules", "rules.json", json.dumps({"rules": wanted["gates"]}).encode())
    page.select_option("[name=encoder]", "siglip-b-16")
    press(page, "Start the job")
    expect(page.locator("[data-field=encoder] .problem")).to_contain_text('"demo"')
    page.select_option("[name=encoder]", "")
    page.get_by_role("radio", name="Explanation").check()
    press(page, "Start the job")
    expect(page.locator("[data-field=purpose] .problem")).to_contain_text("discover")
    assert_usable(page)
    page.get_by_role("radio", name="Audit").check()
    submit(page, "Start the job")
    options, _ = request_shown(page, site)
    expected = Options.parse(wanted).model_dump(mode="json")
    assert {key: options[key] for key in wanted} == {key: expected[key] for key in wanted}


@with_keys
def test_a_form_comes_back_as_it_was_left_and_starts_its_job_once(page, site):
    page.goto(f"{site.url}/app/new?from={finish(site.backend, {}, site.owner, **parts())}")
    expect(page.locator("[name=concept_lines]")).to_have_value(parts()["concepts"].decode().strip())
    page.locator("[name=concept_lines]").fill(concepts := "a\nb\nc\nd\ne\nf")
    page.locator("[name=name]").fill("second")
    choose(page, "activations", "second.npz", content := parts(class_names=["x", "y", "z"])["activations"])
    expect(page.locator("[data-field=activations] output")).to_have_text("✓ second.npz")
    page.reload()
    before = job_count(site)
    with page.expect_event("load"):
        page.get_by_role("button", name="Start the job").dblclick()
    started = page.url
    options, files = request_shown(page, site)
    stored = {}
    for part, file in files.items():
        with site.backend.blobs.open(key_of(site.owner, file.id)) as opened:
            stored[part] = opened.read()
    assert (options["name"], stored["activations"], stored["concepts"].split()) == (
        "second",
        content,
        concepts.encode().split(),
    )

    page.go_back()
    expect(page.locator("[data-field=activations] output")).to_have_text("✓ second.npz")
    submit(page, "Start the job")
    assert (page.url, job_count(site)) == (started, before + 1)
    page.go_back()
    page.locator("[name=name]").fill("third")
    submit(page, "Start the job")
    assert (request_shown(page, site)[1]["activations"], job_count(site)) == (files["activations"], before + 2)


@with_keys
@pytest.mark.parametrize("what_expires", ["the session", "the cookie"])
def test_an_expired_session_asks_for_the_key_and_loses_no_file(page, site, what_expires):
    def expire():
        with site.db.begin() as connection:
            connection.execute(tables.sessions.delete())
        if what_expires == "the cookie":
            page.context.clear_cookies()

    def sign_in_again():
        page.get_by_label("Your key").fill(site.key)
        press(page, "Continue")

    page.goto(f"{site.url}/app/new")
    page.get_by_role("radio", name="Explanation").check()
    expire()
    choose(page, "activations", "large.npz", parts(padding=bytes(3_000_000))["activations"])
    sign_in_again()
    expect(page.locator("[data-field=activations] output")).to_have_text("✓ large.npz")
    for part, content in parts().items():
        choose(page, part, f"{part}.file", content)
        expect(page.locator(f"[data-field={part}] output")).to_have_text(f"✓ {part}.file")
    expire()
    press(page, "Start the job")
    with page.expect_event("load"):
        sign_in_again()
    assert [file.name for file in request_shown(page, site)[1].values()] == ["activations.file", "concepts.file"]


@with_keys
def test_signing_out_in_a_stale_tab_ends_the_session_and_an_error_page_shows_it(page, site):
    other = page.context.new_page()
    other.goto(f"{site.url}/app/jobs/none")
    expect(other.locator("#who")).to_have_text("ann")
    submit(page, "Sign out")
    sign_in(page, site.key)
    (cookie,) = page.context.cookies()
    submit(other, "Sign out")
    assert keys.owner_of_session(site.db, cookie["value"]) is None


@with_keys
def test_the_demo_starts_once_however_often_it_is_asked_for(browser, site):
    context = browser.new_context()
    first, second = context.new_page(), context.new_page()
    first.goto(f"{site.url}/")
    first.get_by_label("API key").fill(keys.create(site.db, "newcomer"))
    submit(first, "Sign in")
    second.goto(f"{site.url}/")
    second.route(f"{site.url}/", lambda route: route.abort())  # So that its list does not learn of the first job.
    with first.expect_event("load"):
        first.get_by_role("button", name="Run the demo").dblclick()
    submit(second, "Run the demo")
    assert (second.url, job_count(site, "newcomer")) == (first.url, 1)
    context.close()


@with_keys
def test_times_are_shown_in_the_readers_zone(page, site):
    page.goto(f"{site.url}/app/jobs/{site.cheat}")
    in_tokyo = listing.get(site.db, site.owner, site.cheat).created_at + timedelta(hours=9)
    expect(page.locator("header time")).to_contain_text(f"{in_tokyo:%Y, %H:%M}")
