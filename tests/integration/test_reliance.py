"""Labels, edits and their rules through a real service, its command line and a browser."""

import io
import json
import re

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import uace
from tests.support.browser import launched
from tests.support.gating import confounded
from tests.support.samples import encoded, problem, zipped
from uace.demo import scenes, training
from uace.demo.files import ARCHITECTURE, train_classifier

NAMES = ["circle", "square", "<b>triangle</b>"]
PREPROCESS = {"size": 32, "crop_pct": 1, "mean": training.MEAN, "std": training.STD}
MODEL = {"architecture": f"timm:{ARCHITECTURE}", "class_names": NAMES, "preprocess": PREPROCESS}
EDITS = [
    {"name": "<i>mark</i>", "kind": "overlay", "file": "mark.png"},
    {"name": "nothing", "kind": "overlay", "file": "clear.png"},
    {"name": "swapped", "kind": "pairs", "folder": "swapped"},
]
MARK = {"concept": "<i>mark</i>", "expect": "not_relied_on"}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A model that follows a watermark and one that does not, and scenes, half with it. `swapped` mixes them up."""
    folder, (drawn, images) = tmp_path_factory.mktemp("reliance"), scenes.generate(150, seed=3)
    models = {"cheat": train_classifier("square", 40), "honest": train_classifier(None, 120)}
    for name, model in models.items():
        safetensors.torch.save_file(
            {key: value.contiguous() for key, value in model.state_dict().items()}, folder / name
        )
    files = {f"{at}.png": encoded(image) for at, image in enumerate(images)}
    materials = {"mark.png": encoded(scenes.watermark()), "clear.png": encoded(Image.new("RGBA", (4, 4)))}
    materials |= {f"swapped/{at}.png": encoded(images[at - 1]) for at in range(150)}
    (folder / "dataset").write_bytes(zipped(files))
    (folder / "materials").write_bytes(zipped(materials))
    labels = [scenes.SHAPES.index(scene.shape) for scene in drawn]
    (folder / "labels").write_text("image,label\n" + "".join(f"{at}.png,{label}\n" for at, label in enumerate(labels)))
    return folder, models, images, np.array(labels)


def sent(case, model):
    return {"model": case[0] / model} | {part: case[0] / part for part in ("dataset", "materials", "labels")}


@pytest.fixture(scope="module")
def jobs(stack, case):
    options = {"model": MODEL, "edits": EDITS, "gates": [MARK]}
    return [stack.wait(stack.submit(options, **sent(case, model)))["id"] for model in ("cheat", "honest")]


def test_a_job_with_edits_alone_gives_the_numbers_of_a_plain_loop(stack, case, jobs):
    _, models, images, labels = case
    marked = [Image.alpha_composite(image.convert("RGBA"), scenes.watermark()).convert("RGB") for image in images]
    changed = np.array([not scene.watermark for scene in scenes.generate(150, seed=3)[0]])
    with torch.no_grad():
        before, after = (models["cheat"](training.as_tensor(some)).double().numpy() for some in (images, marked))
    before, after = (logits - logits.mean(axis=1, keepdims=True) for logits in (before, after))
    effects = (after - before)[changed].mean(axis=0) / 2 / before.std(axis=0)

    report = stack.report(jobs[0])
    mark, nothing, _ = report["edits"]
    assert (report["concepts"], report["methods"], report["provenance"]["encoder"]) == ([], {}, None)
    assert [entry["index"] for entry in mark["classes"]] == np.argsort(-np.abs(effects)).tolist()
    assert {entry["index"]: entry["effect"] for entry in mark["classes"]} == pytest.approx(
        dict(enumerate(effects)), abs=2e-3
    )
    assert mark["flip_rate"] == pytest.approx(np.mean((before.argmax(1) != after.argmax(1))[changed]), abs=0.01)
    assert mark["accuracy_after"] == pytest.approx(np.mean((after.argmax(1) == labels)[changed]), abs=0.01)
    assert report["performance"]["accuracy"] == np.mean(before.argmax(1) == labels)
    assert (nothing["images"], nothing["flip_rate"], nothing["classes"][0]["effect"]) == (0, None, None)
    assert [entry["name"] for entry in stack.report(jobs[0], **{"class": "square"})["edits"][0]["classes"]] == [
        "square"
    ]

    here = uace.explain(**sent(case, "cheat"), edits=EDITS, options={"model": MODEL}, progress=False)
    assert here.report.edits[0].classes[0].effect_interval == pytest.approx(
        mark["classes"][0]["effect_interval"], abs=1e-5
    )
    assert "3 edits" in repr(here)
    for route in ("report.csv", "measurements.npz"):
        saved = stack.http.get(f"/explanations/{jobs[0]}/{route}").raise_for_status().content
    arrays = np.load(io.BytesIO(saved))
    assert arrays["labels"].tolist() == [labels[int(name.partition(".")[0])] for name in arrays["images"]]


def test_rules_on_edits(stack, jobs):
    cheat, honest = jobs
    assert [stack.job(job)["verdict"] for job in jobs] == ["fail", "pass"]
    unchanged = {"expect": "unchanged", "measure": "reliance", "concept": MARK["concept"], "baseline": honest}
    accurate = {"expect": "accurate", "concept": MARK["concept"], "min_accuracy": 0.5}
    with uace.Client(stack.url) as client:
        for job, rule, verdict, words in [
            (cheat, MARK | {"expect": "relied_on", "class": "square", "tolerance": 0.1}, "pass", "control effect"),
            (honest, MARK | {"expect": "relied_on", "class": "square"}, "fail", "within"),
            (
                honest,
                MARK | {"concept": "nothing", "tolerance": 1},
                "inconclusive",
                "changed only 0 independent images",
            ),
            (honest, MARK | {"concept": "swapped"}, "inconclusive", "on the images of this class alone"),
            (cheat, unchanged, "fail", "The change is"),
            (honest, unchanged, "pass", "The change is 0.00"),
            (honest, unchanged | {"concept": "*"}, "inconclusive", "changed only 0 independent images"),
            (cheat, accurate, "fail", "after the edit"),
            (honest, accurate, "pass", "the edit"),
        ]:
            (result,) = client.gate(job, [rule]).rules
            assert (result.verdict, result.basis, words in result.reason) == (verdict, "edit", True), result.reason
        effect = client.gate(cheat, [MARK]).rules[0].checks[0].effect
        assert effect == pytest.approx(client.report(cheat).edits[0].classes[0].effect, abs=1e-6)
        (near,) = client.gate(cheat, [MARK | {"class": "square", "tolerance": 0.0}]).rules[0].checks
        tolerance = near.effect - (near.effect - near.effect_interval[0]) / 2
        (open_,) = client.gate(cheat, [MARK | {"class": "square", "tolerance": tolerance}]).rules[0].checks
        assert open_.more_images == pytest.approx(3 * client.report(cheat).edits[0].images, abs=1)

    for rule in (MARK | {"expect": "important"}, MARK | {"concept": "mark"}, {"expect": "faithful", "min_r2": 0}):
        problem(stack.http.post(f"/explanations/{cheat}/gate", json={"rules": [rule]}), 422)
    problem(stack.http.get(f"/explanations/{cheat}/images/0.png"), 422)


def test_the_command_line_puts_edits_and_accuracy_first(stack, case, jobs):
    printed = stack.run("compare", *jobs, "--url", stack.url).stdout
    assert printed.index("Accuracy") < printed.index("<i>mark</i>") < printed.index("differ most")
    flags = [text for part, path in sent(case, "cheat").items() for text in (f"--{part}", str(path))]
    flags += [
        "--options",
        json.dumps({"model": MODEL}),
        "--edits",
        json.dumps(EDITS[:1]),
        "--rules",
        json.dumps([MARK]),
    ]
    done = stack.run("explain", *flags, "--url", stack.url, "--output", str(case[0] / "report.json"))
    assert (done.returncode, "flip rate" in done.stdout) == (1, True), done.stderr


def test_edits_need_a_model(embedded):
    refused = problem(embedded.post({"edits": [{"name": "grey", "kind": "grey"}]}, **confounded(0).parts), 422)
    assert "`model`" in refused["detail"]


def test_the_terminal_and_the_image_route_tell_for_from_against(embedded):
    given = confounded(3)
    job_id = embedded.wait(embedded.submit({"target": "centred_logit"}, **given.parts, annotations=given.marks))["id"]
    printed = embedded.run("report", job_id, "--url", embedded.url, "--class", "cat").stdout
    assert re.search(r"wing .* -0\.\d\d \(-", printed), "it speaks against the class"
    with uace.Client(embedded.url) as client:
        (result,) = client.image(
            job_id, str(given.names[~given.sky][0]), classes=["car"], concepts=["sky", "road"]
        ).classes
    assert {value.concept: value.present for value in result.values} == {"sky": False, "road": None}
    assert next(value.shown for value in result.values if value.concept == "sky") == "less"


def test_the_page_shows_pairs_mistakes_and_reliance(stack, jobs):
    with_concepts = stack.wait(stack.submit({}, **confounded(3).parts))["id"]
    with launched() as browser:
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{stack.url}/explanations/{jobs[0]}/report.html")
        captions = page.locator(".edit").first.locator("figcaption").all_inner_texts()
        assert [caption.partition(":")[0] for caption in captions] == ["Before", "After", "Control"] * 4
        page.get_by_text("Mistakes, the most confident first").click()
        assert page.locator(".mistakes img").first.is_visible()
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert page.locator("h2 i, td b").count() == 0
        page.goto(f"{stack.url}/explanations/{with_concepts}/report.html#class=0")
        shown = page.locator("#plot button.row", has_text="sky").locator(".reliance").inner_text()
    (sky,) = stack.report(with_concepts, concept="sky")["methods"]["uace"]["classes"][0]["importances"]
    assert (shown.split()[0], errors) == (f"{sky['reliance']:.2f}", [])
