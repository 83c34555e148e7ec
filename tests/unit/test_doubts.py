"""Each warning's effect on a gate."""

import io
from dataclasses import replace

import numpy as np
import pytest

from tests.support.gating import confounded, in_memory, rule
from tests.support.samples import TINY_MODEL, encoded, run, warning_codes, zipped
from uace import Rule
from uace.contract.jobs import Notice
from uace.contract.model import ModelUsed
from uace.contract.report import ExpectedCheck, SkippedImage
from uace.contract.warning_codes import WARNINGS
from uace.demo import scenes
from uace.gates.gates import judge
from uace.results.finished import JobInMemory

BLOCKS_A_PASS = [
    *("absence_assumed", "class_order_assumed", "class_unreadable", "classes_swapped", "logits_are_probabilities"),
    *("bit_depth_assumed", "mask_orientation_assumed", "task_assumed"),
]
BLOCKS_WITHOUT_EXPECTED = [
    *("accuracy_near_chance", "architecture_assumed", "head_assumed", "labels_unused"),
    *("preprocessing_assumed", "weights_assumed"),
]
HARMLESS = [
    *("adapter_merged", "approximate_method", "class_names_assumed", "class_never_predicted", "class_unexplained"),
    *("classes_unnamed", "common_logit", "concept_barely_varies", "concept_not_encoded", "concept_not_seen"),
    *("concepts_merged", "constant_concept", "demo_encoder", "duplicate_images", "edit_changes_nothing"),
    *("edit_partial", "few_contrasts", "few_images", "files_ignored", "fourth_band", "head_rebuilt"),
    *("head_renamed", "images_unreadable", "input_unused", "low_fidelity", "multi_label", "names_garbled"),
    *("near_duplicates", "not_converged", "possible_heading", "preprocessing_found", "regions_untested"),
    *("settings_recorded", "settings_unused", "several_weights", "stopped_early", "title_ignored"),
    *("tolerance_not_met", "weak_control", "weak_explainer", "weights_unused", "concepts_not_readable"),
    "groups_skipped",
]

CASE = confounded(0)
RESULTS = run({"methods": ["uace", "skit"]}, **CASE.parts, annotations=CASE.marks)
PASSING = [
    rule("not_relied_on", "*", "sky"),
    rule("positive"),
    rule("in_top", top=1),
    rule("detected", method="skit"),
    rule("unchanged", concept="sky", baseline="b"),
    rule("unchanged", concept="sky", baseline="b", measure="effect"),
    {"expect": "accurate", "min_accuracy": 0.5},
    {"expect": "faithful", "min_r2": 0.1},
]


def job_with(*codes, baseline=None, **provenance):
    changes = {
        "warnings": [Notice(code=code, detail="Why.") for code in codes],
        "provenance": RESULTS.provenance.model_copy(update=provenance),
    }
    results = replace(RESULTS, summary=RESULTS.summary.model_copy(update=changes))
    return JobInMemory("job", results, lambda _: baseline or job_with())


def gate(job, rules=PASSING):
    return judge(job, [Rule.model_validate(given) for given in rules])


def test_every_warning_code_has_its_effect_tested_here():
    assert sorted([*BLOCKS_A_PASS, *BLOCKS_WITHOUT_EXPECTED, *HARMLESS]) == sorted(WARNINGS)


@pytest.mark.parametrize("code", [*BLOCKS_A_PASS, *BLOCKS_WITHOUT_EXPECTED, "one_that_nobody_listed"])
def test_a_doubt_keeps_every_kind_of_rule_from_passing(code):
    answer = gate(job_with(code))
    assert [doubt.code for doubt in answer.doubts] == [code]
    assert {check.verdict for result in answer.rules for check in result.checks} == {"inconclusive"}
    assert [result.counts["pass"] for result in answer.rules] == [0] * len(PASSING)
    check = ExpectedCheck(images=5, read_as="logits", gap=0)
    assert gate(job_with(code, expected=check)).verdict == "inconclusive"  # As for a file from `uace.export`.
    checked = gate(job_with(code, expected=check, inputs={"expected": "sha256:0"}))
    assert checked.verdict == ("pass" if code in BLOCKS_WITHOUT_EXPECTED else "inconclusive")


def test_the_other_warnings_change_no_verdict():
    answer = gate(job_with(*HARMLESS))
    assert (answer.verdict, answer.doubts) == ("pass", [])


def test_a_doubt_does_not_hide_a_failure():
    assert gate(job_with("classes_swapped"), [rule("negative")]).verdict == "fail"


def test_a_baselines_doubt_blocks_only_the_rules_that_use_it():
    answer = gate(job_with(baseline=job_with("classes_swapped")))
    assert [doubt.code for doubt in answer.doubts] == ["classes_swapped"]
    assert [result.verdict != "pass" for result in answer.rules] == ["baseline" in given for given in PASSING]


@pytest.mark.parametrize(("broken", "suffix", "is_a_doubt"), [(1, "png", False), (2, "png", True), (2, "tga", True)])
def test_unreadable_images_are_counted_by_class(tiny_checkpoint, broken, suffix, is_a_doubt):
    """Two are 1% of all the images, and 4% of their class's."""
    pictures = scenes.generate(198, seed=2)[1]
    files = {f"{'ab'[at >= 49]}/{at}.png": encoded(picture) for at, picture in enumerate(pictures)}
    files |= {f"a/broken{at}.{suffix}": b"no image %d" % at for at in range(broken)}
    options = {"model": TINY_MODEL | {"class_names": ["a", "b", "c"]}, "edits": [{"name": "mirror", "kind": "flip"}]}
    codes = warning_codes(run(options, model=tiny_checkpoint, dataset=zipped(files)))
    assert ("images_unreadable" in codes, "class_unreadable" in codes) == (True, is_a_doubt)


def test_probabilities_are_a_doubt_in_a_job_without_concepts_too(scene_files):
    arrays = dict(np.load(io.BytesIO(CASE.parts["activations"])))
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], 40)
    file = io.BytesIO()
    np.savez(file, features=arrays["features"][:40], logits=shares, images=list(scene_files))
    job = in_memory({"discover": True}, activations=file.getvalue(), dataset=zipped(scene_files))
    assert (job.concepts, "logits_are_probabilities" in [doubt.code for doubt in job.doubts]) == ([], True)


def test_a_job_from_before_doubts_were_recorded_gets_them_too():
    def codes(*warnings, preprocess=None, skipped=0):
        left_out = [SkippedImage(name="a", reason="it is damaged")] * skipped
        asked = {"architecture": "timm:resnet18", "preprocess": {"size": preprocess}}
        job = job_with(
            *warnings,
            images=RESULTS.provenance.images.model_copy(update={"independent": None, "skipped": left_out}),
            model=ModelUsed(architecture="timm:resnet18", weights_key=None, preprocess=None),
            options=RESULTS.provenance.options | {"model": asked},
        )
        return [doubt.code for doubt in job.doubts]

    assert codes() == codes("settings_recorded") == ["preprocessing_assumed"]
    guesses = codes("several_weights", "head_rebuilt", "class_names_assumed", preprocess=224)
    assert guesses == ["weights_assumed", "head_assumed", "class_order_assumed"]
    assert codes("images_unreadable", preprocess=224, skipped=4) == []
    assert codes("images_unreadable", preprocess=224, skipped=5) == ["class_unreadable"]
