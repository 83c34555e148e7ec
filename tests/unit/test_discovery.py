"""Audits of models whose shortcuts are known."""

import numpy as np
import pandas
import pytest
import torch
from PIL import Image, ImageStat
from scipy import stats
from torchvision.transforms import Compose, ToTensor

import uace
from tests.support.audits import CLASSES, FACETS, Cues, audit, first, logits, model, probe, with_masks
from tests.support.samples import encoded, refusal, zipped
from uace.demo import scenes

PROBE, CHEAT = probe(), model(watermark=0.8)


@pytest.fixture(scope="module")
def cheat():
    return with_masks(CHEAT, PROBE.images)


@pytest.fixture(scope="module")
def honest():
    return with_masks(model(), PROBE.images)


def with_rules(job):
    return [entry for entry in job.report.findings if entry.rule]


def test_the_shortcut_comes_first_with_the_slope_and_cost_of_a_plain_regression(cheat):
    found, scores = cheat.report.findings[0], logits(CHEAT, PROBE.images.values())
    assert (found.kind, found.concept, found.facet, found.context) == ("reliance", "watermark", "artefacts", True)
    assert (found.class_index, found.class_name) == (0, "red")

    def slope(y, x):
        return np.linalg.lstsq(np.column_stack([x, np.eye(2)[PROBE.labels]]), y)[0][0]

    assert found.effect == pytest.approx(slope(stats.zscore(scores[:, 0]), stats.zscore(PROBE.marked * 1.0)), abs=1e-5)
    assert found.cost == pytest.approx(
        slope(scores.argmax(axis=1) == PROBE.labels, PROBE.marked == (PROBE.labels == 0))
    )
    assert set(found.images) <= set(PROBE.names[PROBE.marked & (PROBE.labels == 0)])
    assert set(found.other_images) <= set(PROBE.names[~PROBE.marked & (PROBE.labels == 0)])
    assert len(found.images) == len(found.other_images) == 6
    assert [entry.kind for entry in cheat.report.findings if entry.concept == "watermark"] == ["reliance", "weak_group"]


def test_a_weak_group_has_fishers_p_value_and_shows_its_mistakes(cheat):
    found = first(cheat.report.findings, "weak_group")
    right, own = logits(CHEAT, PROBE.images.values()).argmax(axis=1) == PROBE.labels, PROBE.labels == found.class_index
    having, lacking = right[own & PROBE.marked], right[own & ~PROBE.marked]
    assert found.effect == pytest.approx(having.mean() - lacking.mean())
    assert found.p_value == pytest.approx(stats.fisher_exact(pandas.crosstab(PROBE.marked[own], right[own])).pvalue)
    weak = min(having, lacking, key=np.mean)
    assert f"on {weak.sum()} of {len(weak)} images of {found.class_name!r}" in found.summary
    assert set(found.images) <= set(PROBE.names[own & ~right])


def test_the_map_is_the_effect_of_covering_each_region():
    few = probe(48, seed=1)
    report, plain = audit(CHEAT, few.images).report, logits(CHEAT, few.images.values())[:, 0]
    for row, column in np.ndindex(3, 3):
        covered = [image.copy() for name, image in few.images.items() if name.startswith("red")]
        for image in covered:
            box = [round(32 * share) for share in (0.3 * column, 0.3 * row, 0.3 * column + 0.4, 0.3 * row + 0.4)]
            image.paste(tuple(map(round, ImageStat.Stat(image).mean)), box)
        expected = np.mean(logits(CHEAT, covered)[:, 0] - plain[few.labels == 0]) / (2 * plain.std())
        assert report.discovery.regions[0].effects[row][column] == pytest.approx(expected, abs=1e-4)
    assert ("bottom right covered", "red") in [(entry.concept, entry.class_name) for entry in report.findings]


def test_an_honest_model_has_no_finding_about_context_and_the_summary_says_what_was_tried(honest):
    assert [entry.concept for entry in honest.report.findings if entry.context] == []
    discovery = honest.report.discovery
    assert {"watermark", "stripes", "brightness"} <= set(discovery.tags)
    assert "17 edits and 8 regions" in discovery.summary
    assert f"{discovery.smallest_effect:.2f}" in discovery.summary
    assert {(edit.standard, edit.images <= 50) for edit in honest.report.edits} == {(True, True)}


def test_no_findings_rule_passes_on_its_own_job(cheat):
    verdicts = {(entry.kind, entry.concept): cheat.gate([entry.rule]).verdict for entry in with_rules(cheat)}
    assert "pass" not in verdicts.values()
    assert verdicts["reliance", "watermark"] == verdicts["weak_group", "watermark"] == "fail"


def test_a_slight_lean_counts_only_for_what_goes_with_the_class_and_its_rule_is_stricter():
    slight = audit(model(watermark=0.1), PROBE.images)
    found = first(slight.report.findings, "reliance")
    assert (found.concept, 0.1 < found.effect < 0.2, found.rule["tolerance"]) == ("watermark", True, 0.1)
    assert "pass" not in [slight.gate([entry.rule]).verdict for entry in with_rules(slight)]
    unconfounded = audit(model(watermark=0.1), probe(together=0.5).images).report
    assert "watermark" not in [entry.concept for entry in unconfounded.findings]


def test_a_tag_passes_only_once_named_images_support_it(cheat, honest):
    rule = cheat.report.findings[0].rule
    (unsupported,) = honest.gate([rule]).rules
    assert (unsupported.verdict, "list 20 `present`" in unsupported.reason) == ("inconclusive", True)
    named = {"present": PROBE.names[PROBE.marked][:40].tolist(), "absent": PROBE.names[~PROBE.marked][:40].tolist()}
    assert (honest.gate([rule | named]).verdict, cheat.gate([rule | named]).verdict) == ("pass", "fail")
    assert honest.gate([first(cheat.report.findings, "edit").rule]).verdict == "pass"


def test_blur_is_found_with_no_word_and_its_rule_passes_only_where_some_images_are_blurred(honest):
    mixed = probe(blurred=0.4, together=0.5)
    report = audit(model(sharpness=3), mixed.images, options={"facets": {}}).report
    found = first(report.findings, "reliance")
    assert (report.provenance.encoder, report.discovery.terms) == (None, 0)
    assert (found.concept, found.class_name) == ("sharpness", "red")
    assert set(found.other_images) <= set(mixed.names[mixed.soft])
    rule = found.rule | {"tolerance": 0.4}
    assert audit(model(), mixed.images).gate([rule]).verdict == "pass"
    assert "two clear groups" in honest.gate([rule | {"concept": "brightness"}]).rules[0].reason


def test_a_comparison_finds_what_was_learnt_and_nothing_between_equals(cheat, honest):
    learnt, unlearnt = cheat.compare(honest).findings, honest.compare(cheat).findings
    assert (learnt[0].concept, learnt[0].class_name, "reacts more" in learnt[0].summary) == ("watermark", "red", True)
    assert learnt[0].effect == pytest.approx(cheat.report.findings[0].effect, abs=0.1)
    assert -unlearnt[0].cost == pytest.approx(learnt[0].cost)
    assert learnt[0].cost > 0.5
    assert (unlearnt[0].concept, "reacts less" in unlearnt[0].summary) == ("watermark", True)
    assert "background swapped" in [entry.concept for entry in learnt]
    assert cheat.compare(with_masks(CHEAT, PROBE.images)).findings == []
    assert cheat.compare(audit(CHEAT, probe(seed=5).images)).findings == []


def test_without_labels_it_says_what_it_could_not_look_for_and_runs_no_encoder():
    unlabelled = audit(CHEAT, list(probe(together=1).images.values()))
    report, (rule,) = unlabelled.report, unlabelled.gate([{"expect": "not_relied_on", "concept": "watermark"}]).rules
    assert (rule.verdict, "no labels" in rule.reason) == ("inconclusive", True)
    assert report.discovery.not_searched[0].startswith("Without labels")
    assert (report.provenance.encoder, report.discovery.tags) == (None, [])
    assert {(entry.kind, entry.cost) for entry in report.findings} == {("edit", None)}
    assert "edges swapped" in [entry.concept for entry in report.findings]


def test_a_concept_that_never_leaves_its_class_is_named_as_not_searched():
    report = with_masks(CHEAT, probe(together=1).images).report
    assert "watermark" not in report.discovery.tags
    assert any("'watermark'" in gap for gap in report.discovery.not_searched)
    found = {entry.concept: entry for entry in report.findings}
    assert "bottom right covered" in found
    assert "The encoder sees 'watermark' in most images of one class" in found["background swapped"].summary


def test_one_logit_has_the_findings_of_two(cheat):
    single = with_masks(model(watermark=0.8, logits=1), PROBE.images, ["blue"], labels=PROBE.labels.tolist())
    assert single.report.findings[0].effect == pytest.approx(cheat.report.findings[0].effect)
    assert {single.gate([entry.rule]).verdict for entry in with_rules(single)} <= {"fail", "inconclusive"}
    assert "background swapped" in [entry.concept for entry in single.report.findings]


@pytest.mark.parametrize("logits", [1, 2])
@pytest.mark.parametrize("weight", [0.15, 0.25, -0.25])
def test_no_rule_passes_on_its_own_job_where_only_a_swap_or_a_region_can_tell(honest, logits, weight):
    given = probe(together=1)
    job = with_masks(model(weight, logits=logits), given.images, CLASSES[-logits:], labels=given.labels.tolist())
    assert ("background swapped" in [entry.concept for entry in job.report.findings]) == (weight > 0)
    learnt = [entry for entry in job.compare(honest).findings or [] if "reacts more" in entry.summary]
    assert "pass" not in [job.gate([entry.rule]).verdict for entry in (*with_rules(job), *learnt)]


def many_classes(classes, each, /, **options):
    """Audit a model that knows its last class by the watermark alone."""
    rng, head = np.random.default_rng(0), torch.nn.Linear(3, classes)
    head.weight.data = torch.tensor(rng.normal(size=(classes, 3)) * [1, 0, 0], dtype=torch.float32)
    head.weight.data[-1], head.bias.data = torch.tensor([0, 5.0, 0]), torch.zeros(classes)
    drawn = {
        f"c{label}/{at}.png": scenes.Scene("circle", CLASSES[at % 2], None, label == classes - 1).draw(rng)
        for label, at in np.ndindex(classes, each)
    }
    return with_masks(torch.nn.Sequential(Cues(), head), drawn, [f"c{at}" for at in range(classes)], options)


def test_one_class_of_ten_has_its_mark_found():
    report = many_classes(10, 20).report
    found = {(entry.concept, entry.class_name) for entry in report.findings}
    assert {("background swapped", "c9"), ("bottom right covered", "c9")} <= found


@pytest.mark.parametrize("edit", ["background swapped", "bottom right covered"])
def test_a_class_that_the_sample_misses_is_named_and_never_cleared(edit):
    rule = {"expect": "not_relied_on", "concept": edit, "class": "c39"}
    job, chosen = many_classes(40, 5), many_classes(40, 5, classes=["c39"])
    assert any(gap.startswith("The swaps, masks or covered regions") for gap in job.report.discovery.not_searched)
    assert "only 0 images of this class" in job.gate([rule]).rules[0].reason
    assert "pass" not in (job.gate([rule]).verdict, chosen.gate([rule]).verdict)


def test_an_unlike_edit_under_a_findings_name_does_not_clear_the_model():
    edits = [{"name": "Watermark", "kind": "text", "text": "W", "position": [0.2, 0.2], "size": 0.3}]
    job = audit(CHEAT, PROBE.images, options={"discover": True}, edits=edits)
    rules = [entry.rule for entry in job.report.findings if entry.concept == "watermark"]
    assert [job.gate([rule]).verdict for rule in rules] == ["inconclusive"] * 2


def test_a_model_does_not_differ_from_itself_for_being_measured_otherwise(cheat):
    other_words = {"artefacts": FACETS["artefacts"] | {"concepts": {"watermark": ["dots"]}}}
    only_red = {name: image for name, image in PROBE.images.items() if name.startswith("red")}
    for other in (
        audit(CHEAT, list(PROBE.images.values())),
        audit(CHEAT, PROBE.images, options={"facets": other_words}),
    ):
        assert cheat.compare(other).findings == []
    assert "blue" not in [entry.class_name for entry in cheat.compare(audit(CHEAT, only_red)).findings]


def test_names_and_order_change_no_finding(cheat):
    renamed = {name.replace("/", "/x"): image for name, image in reversed(PROBE.images.items())}
    again = with_masks(CHEAT, renamed).report
    assert [(f.concept, f.effect) for f in again.findings] == [(f.concept, f.effect) for f in cheat.report.findings]


def test_activations_are_searched_by_tags_alone_and_noise_seldom_has_a_finding(tmp_path):
    (tmp_path / "images.zip").write_bytes(zipped({name: encoded(image) for name, image in PROBE.images.items()}))

    def findings(scores):
        np.savez(tmp_path / "outputs.npz", features=scores, logits=scores, images=PROBE.names)
        parts = {"activations": tmp_path / "outputs.npz", "dataset": tmp_path / "images.zip"}
        options = {"facets": FACETS, "encoder": "demo"}
        report = uace.explain(**parts, class_names=CLASSES, options=options, progress=False).report
        assert "need the model itself" in report.discovery.not_searched[0]
        return report.findings

    rng = np.random.default_rng(0)
    assert findings(logits(CHEAT, PROBE.images.values()))[0].concept == "watermark"
    assert sum(bool(findings(np.eye(2)[PROBE.labels] + rng.normal(size=(200, 2)))) for _ in range(40)) <= 4


def test_a_preprocessing_that_allows_no_edits_still_has_its_tags_searched():
    given = {"dataset": PROBE.images, "class_names": CLASSES, "options": {"facets": FACETS}, "progress": False}
    report = uace.explain(
        model=CHEAT, transform=Compose([ToTensor(), lambda x: x**0.8]), encoder="demo", **given
    ).report
    assert (report.findings[0].concept, report.edits) == ("watermark", [])
    assert "preprocessing" in report.discovery.not_searched[0]


def test_annotations_and_own_edits_are_searched_too():
    marks = pandas.DataFrame({"image": PROBE.names, "Logo": PROBE.marked})
    edits = [{"name": "corner", "kind": "cover", "box": [0.6, 0.7, 1, 1], "colour": "white"}]
    options = {"discover": True, "facets": {}, "concept_source": "annotations"}
    report = audit(CHEAT, PROBE.images, options=options, concepts=["Logo"], annotations=marks, edits=edits).report
    found = {entry.concept: entry for entry in report.findings if entry.kind != "weak_group"}
    assert (found["Logo"].facet, found["corner"].facet, report.edits[0].images) == ("annotations", "edits", 200)
    assert report.methods["uace"].status == "succeeded"


def test_masks_add_the_background_to_the_battery(tmp_path):
    mask = Image.new("L", (32, 32))
    mask.paste(255, (0, 0, 32, 23))
    (tmp_path / "masks.zip").write_bytes(zipped(dict.fromkeys(PROBE.images, encoded(mask))))
    report = audit(CHEAT, PROBE.images, masks=tmp_path / "masks.zip").report
    assert ("background removed", "red") in [(entry.concept, entry.class_name) for entry in report.findings]
    (tmp_path / "masks.zip").write_bytes(zipped(dict.fromkeys(PROBE.names[:8], encoded(mask))))
    report = audit(CHEAT, PROBE.images, masks=tmp_path / "masks.zip").report
    counts = {edit.name: edit.images for edit in report.edits}
    assert [counts[name] for name in ("background removed", "subject hidden", "edges swapped")] == [8, 8, 50]
    assert report.discovery.not_searched[0].startswith("The swaps, masks or covered regions")
    (tmp_path / "masks.zip").write_bytes(zipped({"other.png": encoded(mask)}))
    assert refusal(audit, CHEAT, PROBE.images, masks=tmp_path / "masks.zip").code == "image_mismatch"


@pytest.mark.parametrize(("concept", "basis"), [("Watermark", "within_class"), ("background swapped", "edit")])
def test_a_finding_can_be_repaired_by_its_name(concept, basis):
    repair = with_masks(CHEAT, PROBE.images, options={"repair": {"concept": concept}}).report.repair
    assert (repair.basis, repair.helps, repair.after.accuracy) == (basis, True, 1)


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ({"facets": {"a": ["ruler"], "b": ["Ruler "]}}, "invalid_options", "twice"),
        ({"facets": {"a": ["Sharpness"]}}, "invalid_options", "built-in image property"),
        ({"facets": {"a": {"Border added": ["a frame"]}}}, "invalid_options", "standard edit"),
        ({"facets": {"a": []}}, "invalid_options", "facets.a.concepts"),
        ({"facets": {"a": [" "]}}, "invalid_options", "blank"),
        ({"facets": {"a": {"concepts": ["b"], "prompt": "a photo"}}}, "invalid_options", "put {}"),
        ({"facets": {"a": ["red " * 100]}}, "concept_too_long", "fewer words"),
        ({"discover": False}, "missing_part", "concepts"),
        ({"gates": [{"expect": "not_relied_on", "concept": "watermrk"}]}, "unknown_concept", "watermark"),
        ({"gates": [{"expect": "important", "concept": "watermark"}]}, "unknown_concept", "not_relied_on"),
        ({"repair": {"concept": "image size"}}, "cannot_repair", "does not detect"),
    ],
)
def test_refusals_name_their_cause(options, code, words):
    error = refusal(audit, CHEAT, probe(20).images, options=options)
    assert (error.code, words in error.detail) == (code, True), error.detail


def test_unchanged_on_every_concept_cannot_pass_an_audit_on_nothing(cheat, honest):
    rule = {"expect": "unchanged", "measure": "reliance", "concept": "*"}
    assert cheat.gate([rule], baseline=honest).verdict == "inconclusive"
    assert cheat.gate([rule | {"concept": "background swapped"}], baseline=honest).verdict != "pass"
    assert refusal(cheat.gate, [rule | {"measure": "effect"}], baseline=honest).code == "not_comparable"


def test_the_page_opens_on_the_findings_and_users_words_stay_text(tmp_path):
    facets = {"<i>marks": FACETS["artefacts"] | {"concepts": {"<script>x": ["watermark"]}}}
    labels = [["<b>red", "blue"][label] for label in PROBE.labels]
    audit(CHEAT, PROBE.images, ["<b>red", "blue"], {"facets": facets}, labels=labels).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.index('id="verdict"') < page.index("The model gives a") < page.index('id="findings"')
    assert "&lt;script&gt;x" in page
    assert not any(markup in page for markup in ("<script>x", "<i>marks", "<b>red"))
