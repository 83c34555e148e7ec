"""Labelling images, trying rules and charting them, in a real browser."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect

from tests.support import audits
from tests.support.browser import assert_usable
from tests.support.samples import TINY_MODEL, encoded, finish, lines, npz, parts, shared, zipped
from tests.support.site import (
    MARKUP,
    NAMES,
    PROBE,
    RULE,
    WITH_KEYS,
    downloaded,
    finished,
    follow,
    press,
    request_shown,
    shown_images,
    submit,
)
from uace import Client
from uace.inputs.annotations import read_annotations
from uace.inputs.archive import open_archive
from uace_service.settings import ServiceSettings
from uace_service.store import jobs, listing, marks, summaries
from uace_service.store.stored_job import StoredJob

TRUTH = dict(zip(NAMES, PROBE.marked.tolist(), strict=True))
with_keys = pytest.mark.parametrize("site", [WITH_KEYS], indirect=True)


def label(page, names, truth=TRUTH):
    page.keyboard.type("".join("y" if truth[name] else "n" for name in names))


def tally(names):
    count = sum(TRUTH[name] for name in names)
    return f"{count} with, {len(names) - count} without"


def stored(site, job_id):
    return marks.read(site.db, site.owner, StoredJob(site.db, site.owner, job_id), ["watermark"])["watermark"]


def add_rule(page, concept, number=""):
    page.get_by_label("Concept or edit").fill(concept)
    page.get_by_label("Tolerance").fill(number)
    submit(page, "Add and judge")


def shown_rules(page):
    return json.loads(downloaded(page, "Download the rules"))["rules"]


def test_labels_settle_a_rule_which_is_kept_and_charted(page, site):
    page.goto(f"{site.url}/app/jobs/{site.honest}")
    assert_usable(page)
    follow(page, "Try rules")
    page.get_by_label("Concept or edit").fill("watermark")
    page.get_by_label("Tolerance").fill("7")
    press(page, "Add and judge")
    expect(page.locator("#add-rule .problem")).to_contain_text("from 0 to 1")
    add_rule(page, "watermark", "0,25")
    expect(page.locator("#verdict h2")).to_contain_text("inconclusive")
    assert_usable(page)

    follow(page, "Label images")
    shown = shown_images(page)
    assert len(shown) == 60
    page.keyboard.type("yb")
    label(page, shown)
    follow(page, "More images")
    expect(page.locator(".tile")).to_have_count(120)
    assert_usable(page)
    saved = read_annotations(io.BytesIO(downloaded(page, "Download as annotations")), ["watermark"], ServiceSettings())
    assert dict(zip(saved.images, saved.values[:, 0], strict=True)) == {name: TRUTH[name] for name in shown}
    submit(page, "Use in a rule")
    expect(page.locator("#verdict h2")).to_contain_text("pass")
    (rule,) = shown_rules(page)
    assert (rule["tolerance"], set(rule["present"])) == (0.25, {name for name in shown if TRUTH[name]})

    submit(page, "Keep as the job's verdict")
    follow(page, "Open the report")
    expect(page.locator("#verdict")).to_contain_text("added after the job ran")
    assert listing.get(site.db, site.owner, site.honest).verdict == "pass"
    follow(page, "The job's page")
    page.locator("header .tag").click()
    follow(page, "Chart this tag's rules")
    with Client(site.url, api_key=site.key) as client:
        gates = [client.report(job_id).gate for job_id in (site.cheat, site.honest)]
    sizes = [f"{abs(gate.rules[0].checks[0].effect):.2f}" for gate in gates]
    expect(page.locator(".trend g title")).to_have_text([f"{MARKUP} 0.8: {sizes[0]}", f"{MARKUP} 0: {sizes[1]}"])
    assert_usable(page)


@with_keys
def test_marks_outlive_a_reload_back_and_an_outage_and_reach_a_later_job(page, site):
    page.goto(f"{site.url}/app/jobs/{site.cheat}/label?concept=Watermark")
    shown = shown_images(page)
    label(page, shown[:30])
    page.reload()
    expect(page.locator("#tally")).to_have_text(tally(shown[:30]))
    submit(page, "Use in a rule")
    page.go_back()
    expect(page.locator("#tally")).to_have_text(tally(shown[:30]))

    page.route("**/marks", lambda route: route.abort())
    label(page, shown[30:40])
    expect(page.locator("#labelling .problem")).to_contain_text("not saved")
    page.reload()
    expect(page.locator("#tally")).to_have_text(tally(shown[:40]))
    page.unroute("**/marks")
    expect(page.locator("#saved")).to_have_text("Saved")
    submit(page, "Use in a rule")
    (rule,) = shown_rules(page)
    assert dict.fromkeys(rule["present"], True) | dict.fromkeys(rule["absent"], False) == {
        name: TRUTH[name] for name in shown[:40]
    }

    renamed = [f"other/{row}.png" for row in range(len(NAMES))]
    page.goto(f"{site.url}/app/jobs/{finished(site.backend, site.owner, 0, renamed)}/rules")
    add_rule(page, "watermark")
    (rule,) = shown_rules(page)
    assert set(rule["present"]) == {renamed[NAMES.index(name)] for name in shown[:40] if TRUTH[name]}


@with_keys
def test_a_reload_shows_marks_that_were_confirmed_after_it_was_rendered(page, site):
    page.goto(url := f"{site.url}/app/jobs/{site.cheat}/label?concept=watermark")
    before_any_mark = page.request.get(url)
    shown = shown_images(page)
    held = {}
    page.route("**/marks", lambda route: route.continue_() if held else held.update(marks=route))
    page.route("**/label?*", lambda route: held.update(page=route))
    label(page, shown[:5])
    with page.expect_request("**/label?*"):
        page.evaluate("setTimeout(() => location.reload())")
    # The second request has the last four marks, and is sent only once the first has been confirmed.
    with page.expect_request_finished(lambda request: request != held["marks"].request):
        held["marks"].continue_()
    assert len(stored(site, site.cheat)) == 5
    with page.expect_event("load"):
        held["page"].fulfill(response=before_any_mark)
    expect(page.locator("#tally")).to_have_text(tally(shown[:5]))


@with_keys
def test_keys_mark_the_enlarged_image_and_nothing_after_the_last(page, site):
    page.goto(f"{site.url}/app/jobs/{site.cheat}/label?concept=watermark")
    shown = shown_images(page)
    page.locator(".tile .zoom").nth(57).click()
    page.keyboard.type("ysnyy")
    expect(page.get_by_role("button", name="Use in a rule")).to_be_focused()
    expect(page.locator("#saved")).to_have_text("Saved")
    assert stored(site, site.cheat) == {shown[57]: True, shown[58]: None, shown[59]: False}

    submit(page, "Use in a rule")
    follow(page, "Label images")
    page.locator(".tile").nth(58).get_by_label("Yes").check()
    page.locator(".tile").nth(57).get_by_label("Cannot tell").check()
    expect(page.locator("#saved")).to_have_text("Saved")
    page.go_back()
    submit(page, "Use my marks: 1 with, 1 without")
    assert shown_rules(page) == [RULE | {"present": [shown[58]], "absent": [shown[59]]}]


@with_keys
def test_a_draft_has_an_address_and_what_is_shown_is_kept_rerun_and_cleared(page, site):
    job_id = finished(site.backend, site.owner, 0.8)
    page.goto(f"{site.url}/app/jobs/{job_id}/rules")
    page.get_by_label("Concept or edit").fill("watermark")
    with page.expect_event("load"):
        page.get_by_role("button", name="Add and judge").dblclick()
    follow(page, "Label images")
    page.go_back()
    page.reload()
    expect(page.locator("#verdict h2")).to_contain_text("fail")
    assert shown_rules(page) == [RULE]

    page.get_by_text("Edit the rules as JSON").click()
    page.get_by_role("textbox", name="Rules").fill(unjudged := '[{"expect": "accurate", "min_accuracy": 80}]')
    press(page, "Judge")
    expect(page.locator("#edit-rules .problem")).to_contain_text("min_accuracy of entry 1 must be at most 1.")
    page.reload()
    expect(page.get_by_role("textbox", name="Rules")).to_have_value(unjudged)
    submit(page, "Keep as the job's verdict")
    kept = summaries.read_gates(site.db, [job_id])[job_id]
    assert (kept.verdict, [result.rule["concept"] for result in kept.rules]) == ("fail", ["watermark"])

    follow(page, "Run again with changes")
    submit(page, "Start the job")
    options, files = request_shown(page, site)
    assert [(rule["expect"], rule["concept"]) for rule in options["gates"]] == [("not_relied_on", "watermark")]
    assert (options | {"gates": [], "inputs": {}}, files) == listing.request_of(
        site.db, listing.get(site.db, site.owner, job_id)
    )

    page.goto(f"{site.url}/app/jobs/{job_id}")
    press(page, "Clear the verdict…")
    submit(page, "Clear it")
    with Client(site.url, api_key=site.key) as client:
        assert (listing.get(site.db, site.owner, job_id).verdict, client.report(job_id).gate) == (None, None)


@with_keys
def test_a_verdict_that_changed_since_it_was_shown_is_not_kept(page, site):
    job_id, baseline = (finish(site.backend, {}, site.owner, **parts()) for _ in range(2))
    page.goto(f"{site.url}/app/jobs/{job_id}/rules")
    page.get_by_text("Edit the rules as JSON").click()
    rule = {"expect": "unchanged", "concept": "wing", "measure": "effect", "baseline": baseline}
    page.get_by_role("textbox", name="Rules").fill(json.dumps([rule]))
    submit(page, "Judge")
    jobs.delete(site.db, site.backend.blobs, site.owner, baseline)
    press(page, "Keep as the job's verdict")
    expect(page.locator("#verdict")).to_contain_text("nothing was saved")
    assert listing.get(site.db, site.owner, job_id).verdict is None


@with_keys
def test_an_audit_opens_with_no_rules_and_only_suggests_some(page, site):
    job_id = finished(site.backend, site.owner, 0.8, discover=True, facets=audits.FACETS, name=None)
    expect(page.get_by_role("link", name=f"Audit {job_id[:8]}")).to_be_visible()
    page.goto(f"{site.url}/app/jobs/{job_id}/rules")
    expect(page.locator("#verdict")).to_have_count(0)
    assert_usable(page)
    submit(page, "Add the rule on watermark")
    assert [rule["concept"] for rule in shown_rules(page)] == ["watermark"]


@with_keys
def test_marks_are_not_asked_for_where_an_edit_would_be_judged_instead(page, site, tiny_checkpoint, scene_files):
    present, absent, *_ = scene_files
    options = {
        "model": TINY_MODEL | {"class_names": ["circle", "square", "triangle"]},
        "encoder": "demo",
        "edits": [{"name": "Red", "kind": "grey"}],
        "gates": [{"expect": "not_relied_on", "concept": "red", "present": [present], "absent": [absent]}],
    }
    files = {"model": tiny_checkpoint, "dataset": zipped(scene_files), "concepts": lines(["red", "blue"])}
    job_id = finish(site.backend, options, site.owner, **files)
    page.goto(f"{site.url}/app/jobs/{job_id}/rules")
    expect(page.locator("#verdict")).to_contain_text("names are not used")
    expect(page.get_by_role("link", name="Label images")).to_have_count(0)
    page.goto(f"{site.url}/app/jobs/{job_id}/label?concept=red")
    expect(page.locator("#edited")).to_be_visible()
    expect(page.locator("[name=concept] option")).to_have_text(["blue"])
    assert_usable(page)
    page.goto(f"{site.url}/app/jobs/{job_id}")
    expect(page.locator("#inputs")).to_contain_text("32 × 32")
    expect(page.locator("#inputs")).to_contain_text(TINY_MODEL["architecture"])


@with_keys
def test_the_trend_has_each_job_once_and_says_what_it_plots(page, site):
    accurate = {"expect": "accurate", "min_accuracy": 0.5}
    options = {"tags": {"Nightly": "Größe"}, "gates": [RULE, RULE | {"tolerance": 0.9}, accurate]}
    measured = finished(site.backend, site.owner, 0.8, **options)
    unlabelled = finish(site.backend, options, site.owner, **parts(names=["watermark", *"abcde"]))
    page.goto(f"{site.url}/app/trend?tag=GRÖSSE")
    expect(page.locator(".measure")).to_have_count(3)
    expect(page.locator(".measure").last).to_have_text("Accuracy over all images")
    for section in page.locator("section").all():
        links = section.locator("tbody a").evaluate_all("links => links.map(link => link.href.slice(-36))")
        assert links == [measured, unlabelled]
        assert (section.locator("circle").count(), section.locator(".unmeasured.inconclusive").count()) == (1, 1)
    assert_usable(page)


def cars_and_airplanes_in_scenes():
    """48 photographs, each set into a forest or a sea, with their classes and whether the scene is a forest."""

    def photographs(path, folder):
        with shared(path).open("rb") as file, open_archive(file, ServiceSettings()) as archive:
            chosen = sorted((image for image in archive.images if folder in image.name), key=lambda image: image.name)
            return [Image.open(io.BytesIO(image.read())).convert("RGB") for image in chosen[:24]]

    subjects = [*photographs("stl10/images.zip", "airplane"), *photographs("stl10/images.zip", "car")]
    scenes = [photographs("scenes/images.zip", folder) for folder in ("sea", "forest")]
    files = {}
    for row, subject in enumerate(subjects):
        scene = scenes[row % 2][row // 2]
        scene.paste(ImageOps.fit(subject, (60, 60)), (45, 45))
        files[f"{row}.png"] = encoded(scene)
    return files, np.arange(48) // 24, np.arange(48) % 2 == 1


def test_on_postgres_with_the_real_encoder_a_rule_rests_on_marks_made_before_a_reload(browser, production):
    files, labels, is_forest = cars_and_airplanes_in_scenes()
    score = 2.0 * labels + 2.0 * is_forest + np.random.default_rng(0).normal(-2, 0.3, 48)
    logits = np.column_stack([-score, score])
    outputs = npz(features=logits, logits=logits, images=list(files), labels=labels, class_names=["airplane", "car"])
    job_id = production.submit(activations=outputs, dataset=zipped(files), concepts=lines(["forest", "sea"]))
    assert production.wait(job_id, seconds=900)["status"] == "succeeded"

    page = browser.new_page()
    page.goto(f"{production.url}/app/jobs/{job_id}/label?concept=forest")
    truth = dict(zip(files, is_forest.tolist(), strict=True))
    shown = shown_images(page)
    label(page, shown[:25], truth)
    page.reload()
    label(page, shown[25:44], truth)
    page.reload()
    submit(page, "Use in a rule")
    submit(page, "Keep as the job's verdict")
    page.close()

    report = production.report(job_id)
    (result,) = report["gate"]["rules"]
    assert report["provenance"]["encoder"]["name"] == "siglip-b-16"
    assert set(result["rule"]["present"]) == {name for name in shown[:44] if truth[name]}
    assert (result["presence"]["source"], result["measured_on"]) == ("named_images", "similarities")
    assert (result["presence"]["present"] + result["presence"]["absent"], result["verdict"]) == (44, "fail")
