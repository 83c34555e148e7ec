"""From parts to results: what is combined, what is warned of and what is refused."""

from contextlib import suppress
from dataclasses import replace

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support.samples import (
    CONCEPTS,
    TINY_MODEL,
    encoded,
    lines,
    means,
    npz,
    parts,
    planted,
    refusal,
    run,
    tarred,
    warning_codes,
    zipped,
)
from uace import UaceError
from uace.demo import scenes

PROBE = planted()
NAMES = [f"pics/{row}.jpg" for row in range(len(PROBE))]


def annotations_csv(names, values, concepts=CONCEPTS):
    rows = [",".join([name, *map(str, row)]) for name, row in zip(names, values, strict=True)]
    return lines([",".join(["image", *concepts]), *rows])


def test_choosing_classes_changes_no_number():
    everything, chosen = run(**parts()), run({"classes": ["cat", 0]}, **parts())
    assert chosen.summary.classes == {0: "plane", 2: "cat"}
    assert chosen.summary.methods == everything.summary.methods
    for one, other in zip(chosen.classes, everything.classes[::2], strict=True):
        np.testing.assert_array_equal(one.columns, other.columns)


def test_centred_logits_ignore_what_all_classes_share():
    shifted = parts(logits=PROBE.logits + 200 * PROBE.similarities[:, [5]])
    assert "common_logit" in warning_codes(run(**shifted))
    centred = run({"target": "centred_logit"}, **shifted)
    assert "common_logit" not in warning_codes(centred)
    np.testing.assert_allclose(means(centred), means(run({"target": "centred_logit"}, **parts())), rtol=1e-6)


def test_constant_columns_are_flagged_and_claim_nothing():
    similarities, logits = PROBE.similarities.copy(), PROBE.logits.copy()
    similarities[:, 3], logits[:, 2] = 0.1, 0.3
    results = run(**parts(similarities=similarities, logits=logits))
    assert {"constant_concept", "class_unexplained"} <= warning_codes(results)
    assert results.concepts[3].alignment == 0
    assert not means(results)[:, 3].any()
    constant = results.classes[2]
    assert (constant.explained, constant.variance, constant.r2) == (False, None, None)
    assert not constant.columns["score"].any()


@pytest.mark.parametrize("tuning", ["cross_validated", "paper", "pyro"])
def test_nothing_to_work_with_is_an_answer_not_a_crash(tuning):
    results = run({"method_options": {"uace": {"tuning": tuning}}}, **parts(features=np.ones((120, 4))))
    assert [entry.explained for entry in results.classes] == [False] * 3


def test_one_logit_may_be_a_vector():
    results = run(**parts(logits=PROBE.logits[:, 1], class_names=["car"]))
    assert CONCEPTS[results.classes[0].mean.argmax()] == "wheel"
    assert 0.8 < results.summary.methods["uace"].fidelity.agreement < 1


def test_duplicate_rows_are_dropped():
    doubled = run(**parts(PROBE.take(np.r_[:120, :30])))
    assert "duplicate_images" in warning_codes(doubled)
    assert doubled.summary.provenance.images.used == 120
    np.testing.assert_array_equal(means(doubled), means(run(**parts())))


def test_probabilities_are_not_taken_for_logits_in_silence():
    softmax = np.exp(PROBE.logits) / np.exp(PROBE.logits).sum(1, keepdims=True)
    assert "logits_are_probabilities" in warning_codes(run(**parts(logits=softmax)))
    assert "logits_are_probabilities" in warning_codes(run(**parts(logits=softmax[:, 0], class_names=None)))


def test_digits_are_a_class_name_before_they_are_an_index():
    chosen = run({"classes": ["1", "2"]}, **parts(class_names=["1", "10", "x"]))
    assert chosen.summary.classes == {0: "1", 2: "x"}


def test_merged_concepts_stay_aligned_with_similarities():
    listed = ["wing", "Wing", *CONCEPTS[1:]]
    results = run(**parts(names=listed, similarities=PROBE.similarities[:, [0, 0, 1, 2, 3, 4, 5]]))
    assert "concepts_merged" in warning_codes(results)
    np.testing.assert_array_equal(means(results), means(run(**parts())))


def test_annotations_match_by_name_in_any_order():
    present = (PROBE.similarities > 0.2).astype(int)
    given = parts(similarities=None, images=NAMES)
    clean = run(**given, annotations=annotations_csv(NAMES, present))
    assert clean.summary.provenance.options["concept_source"] == "annotations"
    assert means(clean).argmax(axis=1).tolist() == [0, 1, 2]
    windows_names = ["C:\\data\\" + name.replace("/", "\\") for name in NAMES]
    reordered = annotations_csv(windows_names[::-1], present[::-1, ::-1], CONCEPTS[::-1])
    np.testing.assert_array_equal(means(run(**given, annotations=reordered)), means(clean))


def test_annotations_that_are_not_the_source_change_no_number_and_may_be_partial():
    results = run(**parts(images=NAMES), annotations=annotations_csv(NAMES, np.eye(120, 1), ["FUR"]))
    np.testing.assert_array_equal(means(results), means(run(**parts(images=NAMES))))
    assert [position for kind, position in results.measurements if kind == "annotation"] == [2]
    unrelated = annotations_csv(NAMES, np.eye(120, 1), ["wings"])
    assert refusal(run, **parts(images=NAMES), annotations=unrelated).code == "invalid_annotations"


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"features": None}, "lacks 'features'"),
        ({"logits": PROBE.logits[:-1]}, "`logits` of shape (119, 3)"),
        ({"similarities": PROBE.similarities.T}, "must be (120, 6)"),
        ({"similarities": 100 * PROBE.similarities}, "logit scale"),
        ({"features": np.where(np.eye(120, 16, -7), np.nan, PROBE.features)}, "row 7"),
        ({"features": PROBE.features.reshape(120, 4, 4)}, "two dimensions"),
        ({"features": PROBE.features.astype(complex)}, "real numbers"),
        ({"class_names": np.array(["a", "b", "c"], dtype=object)}, "dtype=str"),
        ({"logits": PROBE.logits.argmax(axis=1)}, "predicted classes"),
        ({"class_names": ["a", "b"]}, "one per logit"),
        ({"images": ["same.png"] * 120}, "repeats 'same.png'"),
        ({"head_weight": np.ones((16, 3))}, "classes × features"),
    ],
)
def test_bad_activations_name_the_cause(changes, says):
    error = refusal(run, **parts(**changes))
    assert (error.code, error.part) == ("invalid_activations", "activations")
    assert says in error.detail


@pytest.fixture(scope="module")
def scene_job(tiny_checkpoint, scene_files):
    options = {"model": TINY_MODEL, "encoder": "demo", "method_options": {"uace": {"tuning": "paper"}}}
    given = {"options": options, "model": tiny_checkpoint, "concepts": lines(scenes.CONCEPTS)}
    return given, run(**given, dataset=zipped(scene_files))


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, "gz"), lambda files: tarred(files, "xz")])
def test_packaging_changes_no_number(scene_job, scene_files, pack):
    given, clean = scene_job
    files = {f"./my set/é{name.upper()}": content for name, content in reversed(scene_files.items())}
    clutter = {"__MACOSX/my set/._1.png": b"x", "my set/.DS_Store": b"x", "my set/.ipynb_checkpoints/a.png": b"x"}
    results = run(**given, dataset=pack(clutter | files))
    assert means(clean).any()
    np.testing.assert_array_equal(means(results), means(clean))
    for found, expected in zip(results.summary.warnings, clean.summary.warnings, strict=True):
        assert found == expected or found.code == expected.code == "labels_unused", "which quotes the folders"


def test_unreadable_and_duplicate_images_are_skipped_and_named(scene_job, scene_files):
    given, clean = scene_job
    first = next(iter(scene_files.values()))
    extras = {"cut.png": first[:90], "link.png": "/etc/passwd", "z copy.png": first, "../notes.txt": b"hello"}
    results = run(**given, dataset=tarred(scene_files | extras))
    assert {image.name for image in results.summary.provenance.images.skipped} == {"cut.png", "link.png", "z copy.png"}
    assert {"images_unreadable", "duplicate_images", "files_ignored"} <= warning_codes(results)
    np.testing.assert_array_equal(means(results), means(clean))


def test_annotations_pair_with_whole_paths_and_missing_rows_are_found(scene_job, scene_files):
    options = {"model": TINY_MODEL, "concept_source": "annotations"}
    given = {"model": scene_job[0]["model"], "concepts": lines(CONCEPTS)}
    val = {f"val/{name}": content for name, content in scene_files.items()}
    values = np.random.default_rng(0).random((80, 6))
    both_splits = annotations_csv([*val, *(f"train/{name}" for name in scene_files)], values)
    copy = {"val/a copy.png": next(iter(val.values()))}
    results = run(options, **given, dataset=zipped(val | copy), annotations=both_splits)
    assert results.concepts[0].evidence.most[0] == list(val)[values[:40, 0].argmax()]
    for rows in ([f"train/{name}" for name in scene_files], list(val)[1:]):
        csv = annotations_csv(rows, values[: len(rows)])
        assert refusal(run, options, **given, dataset=zipped(val), annotations=csv).code == "image_mismatch"


def test_too_many_unreadable_images_fail_the_job(scene_job, scene_files):
    error = refusal(run, **scene_job[0], dataset=zipped(scene_files | {f"{at}.jpg": b"<html>" for at in range(9)}))
    assert error.code == "too_many_unreadable"
    assert "'0.jpg': it is not an image" in error.detail


def test_activations_are_paired_with_the_dataset_by_name(scene_files):
    drawn, _ = scenes.generate(40, seed=7)
    shown = np.array([scene.labels() for scene in drawn]) + np.random.default_rng(0).normal(0, 0.05, (40, 10))
    activations = npz(features=shown, logits=shown[:, [-1]], images=list(scene_files))
    results = run(
        {"encoder": "demo"}, activations=activations, dataset=zipped(scene_files), concepts=lines(scenes.CONCEPTS)
    )
    assert scenes.CONCEPTS[results.classes[0].mean.argmax()] == "watermark"
    assert results.classes[0].r2 > 0.7
    assert "demo_encoder" in warning_codes(results)


def test_a_later_methods_failure_spares_the_job_and_the_first_ones_does_not(monkeypatch):
    monkeypatch.setattr("uace.methods.ycbm.weights", lambda probe, alpha: np.full((3, 6), np.nan))
    methods = run({"methods": ["uace", "ycbm", "bayes"]}, **parts()).summary.methods
    assert [method.status for method in methods.values()] == ["succeeded", "failed", "succeeded"]
    assert methods["ycbm"].error.code == "method_failed"
    assert refusal(run, {"methods": ["ycbm", "uace"]}, **parts()).code == "method_failed"


def test_a_sound_probe_set_gets_no_warning_and_a_poor_one_gets_each():
    logits = PROBE.logits - PROBE.logits.mean(axis=1, keepdims=True)
    assert warning_codes(run(**parts(logits=logits))) == set()
    rng, similarities = np.random.default_rng(1), PROBE.similarities.copy()
    similarities[:, 4], similarities[:, 5] = 0.2 + similarities[:, 4] / 100, rng.permutation(similarities[:, 5])
    logits[:, 2] += rng.normal(-60, 6, 120)
    poor = run(
        {"target": "logit"}, **parts(replace(PROBE, logits=logits, similarities=similarities).take(np.arange(90)))
    )
    details = {warning.code: warning.detail for warning in poor.summary.warnings}
    expected = {
        "few_images": "90",
        "concept_barely_varies": "'road'",
        "concept_not_encoded": "'whisker'",
        "class_never_predicted": "'cat'",
        "low_fidelity": "'cat'",
    }
    assert {code: text for code, text in expected.items() if text in details.get(code, "")} == expected


def test_evidence_names_the_extreme_and_the_doubtful_images():
    values = np.zeros((120, 6))
    values[[7, 9], 0], values[30, 0], values[:, 1] = [0.9, 1], 0.5, PROBE.similarities[:, 1]
    results = run(**parts(similarities=None, images=NAMES), annotations=annotations_csv(NAMES, values))
    rare, graded, constant = (concept.evidence for concept in results.concepts[:3])
    assert (rare.most, rare.ambiguous) == ([NAMES[9], NAMES[7]], [NAMES[30]])
    assert graded.least == [NAMES[row] for row in np.argsort(values[:, 1])[:5]]
    assert constant.most == []


def test_a_concept_can_be_shown_by_examples(scene_files):
    drawn, _ = scenes.generate(40, seed=7)
    shown = np.array([scene.labels() for scene in drawn]) + np.random.default_rng(0).normal(0, 0.05, (40, 10))
    others = zip(*scenes.generate(60, seed=8), strict=True)
    examples = {f"Our logo/{at}.png": encoded(image) for at, (scene, image) in enumerate(others) if scene.watermark}
    names = [*scenes.CONCEPTS[:-1], "our logo"]
    given = {"dataset": zipped(scene_files), "concepts": lines(names)}
    given["activations"] = npz(features=shown, logits=shown[:, [-1]], images=list(scene_files))
    in_words = run({"encoder": "demo"}, **given).classes[0]
    by_example = run({"encoder": "demo"}, **given, examples=zipped(examples)).classes[0]
    assert names[by_example.columns["score"].argmax()] == "our logo"
    assert by_example.columns["effect"][-1] > max(0.8, in_words.columns["effect"][-1])
    for bad in ({"logo/1.png": b""}, {"our logo/1.png": b"", **examples}):
        assert refusal(run, {"encoder": "demo"}, **given, examples=zipped(bad)).code == "invalid_examples"


def test_tcav_at_a_named_layer(scene_job, scene_files):
    given = scene_job[0] | {"dataset": zipped(scene_files)}

    def at(layer):
        return run(
            **given | {"options": {"model": TINY_MODEL | {"layer": layer}, "encoder": "demo", "methods": ["tcav"]}}
        )

    inner, head = at("layer1"), at(None)
    assert all(entry.explained for entry in head.classes)
    assert not all(entry.explained for entry in inner.classes), "a class needs images to have gradients"
    assert (means(inner) * 10 % 1).round(6).any(), "the gradient differs between images"
    assert "Nearest: 'layer" in refusal(at, "layer9").detail


@hypothesis.given(st.data())
def test_a_damaged_activations_file_is_refused_or_gives_the_same_numbers(data):
    clean = parts(planted(n=12, d=2))
    damaged = bytearray(clean["activations"])
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(UaceError):
        np.testing.assert_array_equal(means(run(**clean | {"activations": bytes(damaged)})), means(run(**clean)))


def test_names_with_joiners_and_new_emoji_are_kept_and_control_characters_refused():
    names = ["\u0645\u06cc\u200c\u0631\u0648\u0645", "\U0001f415\u200d\U0001f9ba", "\U0001fae9"]
    assert list(run(**parts(class_names=names)).summary.classes.values()) == names
    assert refusal(run, **parts(class_names=["a", "b", "c\x07"])).code == "invalid_activations"
