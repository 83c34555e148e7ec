"""True classes from a CSV, an activations file or folders, and the performance that follows."""

import numpy as np
import pandas
import pytest

import uace
from tests.support.gating import confounded, in_memory, judged
from tests.support.samples import CLASSES, TINY_MODEL, lines, refusal, run, warning_codes, zipped
from uace.pipelines.explanation import true_classes

QUICK = {"methods": ["bayes"]}
CASE, BARE = confounded(4, n=90), confounded(4, n=90, labels=None)
WORDS = [CLASSES[label] for label in CASE.labels]


def table(labels=WORDS, header="image,label", row="{},{}"):
    return lines([header, *(row.format(*pair) for pair in zip(CASE.names, labels, strict=False))])


def from_folders(folders, class_names):
    images = [f"{folder}/{at}.jpg" for at, folder in enumerate(folders)]
    found, notices = true_classes.from_folders(images, class_names, is_unnamed=class_names[0] == "0")
    return found.of(images).tolist() if found else [notice.code for notice in notices]


def test_performance_is_what_counting_gives():
    found, predicted = run(QUICK, **CASE.parts).summary.performance, CASE.logits.argmax(axis=1)
    wrong = np.flatnonzero(predicted != CASE.labels)
    assert (found.source, found.accuracy, found.wrong) == ("activations", 1 - len(wrong) / 90, len(wrong))
    assert [(entry.images, entry.accuracy) for entry in found.classes] == [
        (30, np.mean(predicted[CASE.labels == label] == label)) for label in range(3)
    ]
    counted = pandas.Series([(WORDS[row], CLASSES[predicted[row]]) for row in wrong]).value_counts()
    assert {(entry.label, entry.predicted): entry.images for entry in found.confusions} == counted.to_dict()
    sureness = (np.exp(CASE.logits).max(axis=1) / np.exp(CASE.logits).sum(axis=1))[wrong]
    assert [mistake.image for mistake in found.mistakes] == CASE.names[wrong[np.argsort(-sureness)]].tolist()


@pytest.mark.parametrize(
    "written",
    [
        table(),
        table(CASE.labels),
        table(CASE.labels * 1.0),
        table(CASE.labels, row="{},{:.0E}"),
        table(CASE.labels, row="{},{:.18e}"),
        table([word.upper() for word in WORDS], "Label ; note; Image", " {1} ;; C:\\data\\{0}"),
        table(row='"{}","{}",').decode().replace("\n", "\r\n").encode("utf-16"),
        b"\xef\xbb\xbfsep=,\n" + table() + b",\n\nother.jpg,cat\n",
    ],
)
def test_a_csv_as_people_save_it(written):
    found = run(QUICK, **BARE.parts, labels=written).summary.performance
    assert found == run(QUICK, **CASE.parts).summary.performance.model_copy(update={"source": "labels"})


@pytest.mark.parametrize(
    ("written", "code", "words"),
    [
        (table(CASE.labels, "image,kind"), "invalid_labels", "`label_column`"),
        (table(["plain", *WORDS[1:]]), "invalid_labels", "Nearest: 'plane'"),
        (table(CASE.labels + 1), "invalid_labels", "count from 1"),
        (table(["", *WORDS[1:]]), "invalid_labels", "no label in row 2"),
        (table() + b"pics/0.jpg,cat\n", "invalid_labels", "another label"),
        (table(["plane,car", *WORDS[1:]]), "invalid_labels", "3 cells in row 2"),
        (table(WORDS[:-1]), "image_mismatch", "pics/89.jpg"),
    ],
)
def test_a_faulty_csv_is_refused_with_its_cause(written, code, words):
    error = refusal(run, QUICK, **BARE.parts, labels=written)
    assert (error.code, error.part, words in error.detail) == (code, "labels", True)


def test_minus_one_is_not_one():
    options = QUICK | {"model": {"class_names": ["0", "1", "2"]}}
    assert "'-1'" in refusal(run, options, **BARE.parts, labels=table([-1, *CASE.labels[1:]])).detail


def test_numbers_that_could_be_names_or_indices_are_refused():
    options = QUICK | {"model": {"class_names": ["1", "2", "3"]}}
    assert "mix names and indices" in refusal(run, options, **BARE.parts, labels=table(CASE.labels)).detail
    assert run(options, **BARE.parts, labels=table(CASE.labels + 1)).summary.performance.accuracy > 0.8


@pytest.mark.parametrize("labels", [CASE.labels + 1, np.eye(3)[CASE.labels], WORDS, CASE.labels / 2, CASE.labels[1:]])
def test_unusable_labels_in_an_activations_file_fail_no_job(labels):
    results = run(QUICK, **confounded(4, n=90, labels=labels).parts)
    assert (results.summary.performance, "labels_unused" in warning_codes(results)) == (None, True)


@pytest.mark.parametrize(
    ("folders", "class_names", "expected"),
    [
        (["cat", "Sea_Lion", "val/CAT"], ["sea lion", "cat"], [1, 0, 1]),
        (["x/001.Black_footed_Albatross", "x/02-cat"], ["cat", "black-footed albatross"], [1, 0]),
        (["cat/day", "dog/night/far"], ["dog", "cat"], [1, 0]),
        (["Cardigan", "cardigan"], ["cardigan", "Cardigan"], [1, 0]),
        (["tumour", "normal"], ["tumour"], [1, 0]),
        (["0", "1"], ["0"], [0, 1]),
        (["n01440764", "n02102040"], list(map(str, range(1000))), [0, 217]),
        (["n01440764", "n02102040"], [f"thing {at}" for at in range(1000)], []),
        (["cat", "dog"], ["0", "1"], ["labels_unused"]),
        (["0", "1"], ["cat", "dog"], ["labels_unused"]),
        (["2", "10"], list(map(str, range(12))), ["labels_unused"]),
        (["cat", "dogs"], ["cat", "dog", "cow"], ["labels_unused"]),
        (["crane", "cat"], ["crane", "cat", "crane"], ["labels_unused"]),
        (["3_star", "other"], ["1_star", "other"], ["labels_unused"]),
        (["0 star", "1 star"], ["star", "moon"], ["labels_unused"]),
        (["A-", "B"], ["A", "B"], ["labels_unused"]),
        (["photos", "photos"], ["cat", "dog"], []),
    ],
)
def test_folders_are_labels_only_by_name(folders, class_names, expected):
    assert from_folders(folders, class_names) == expected


def test_a_model_that_was_read_wrongly_is_suspected():
    assert not warning_codes(run(QUICK, **CASE.parts)) & {"accuracy_near_chance", "classes_swapped"}
    rotated = run(QUICK, **confounded(0, labels=(np.arange(600) + 1) % 3).parts).summary.warnings[0]
    assert rotated.code == "accuracy_near_chance"
    assert all(cause in rotated.detail for cause in ("preprocessing", "class order"))
    two_of_three = run(QUICK, **confounded(0, labels=np.array([0, 2, 1] * 200)).parts)
    assert "classes_swapped" in warning_codes(two_of_three)


def test_a_model_with_one_logit():
    logit, is_plane = CASE.logits[:, [0]] - 4, CASE.labels == 0
    given = confounded(4, n=90, logits=logit, class_names=["plane"], labels=None).parts
    for labels in (is_plane, is_plane * 1, np.where(is_plane, "plane", "ground")):
        job = in_memory(QUICK, **given, labels=table(labels))
        assert job.summary.performance.accuracy == np.mean((logit[:, 0] > 0) == is_plane)
    assert refusal(judged, job, {"expect": "accurate", "min_accuracy": 0.5, "class": 0}).code == "ambiguous_class"
    checks = judged(job, {"expect": "accurate", "min_accuracy": 0.5, "class": "*"}).checks
    assert {check.class_name: check.accuracy for check in checks} == {
        "plane": np.mean(logit[is_plane] > 0),
        "not plane": np.mean(logit[~is_plane] <= 0),
    }


def test_the_part_outranks_folders_and_the_library_takes_it_in_memory(tiny_checkpoint, scene_files, pictures, tmp_path):
    names = ["circle", "square", "triangle"]
    options = QUICK | {"model": TINY_MODEL | {"class_names": names}, "encoder": "demo"}
    by_folder = run(options, model=tiny_checkpoint, dataset=zipped(scene_files), concepts=b"red").summary.performance
    assert by_folder.source == "folders"
    assert {entry.name: entry.images for entry in by_folder.classes} == {
        name: len(list((pictures / name).iterdir())) for name in names
    }
    (tmp_path / "model").write_bytes(tiny_checkpoint)
    paths, own = [pictures / name for name in scene_files], [1] * 7 + [2] * 33
    by_name = dict(zip(scene_files, own, strict=True))
    for labels in (np.array(own), by_name, pandas.Series(by_name), pandas.DataFrame({"label": own})):
        report = uace.explain(
            model=tmp_path / "model", dataset=paths, concepts=["red"], labels=labels, options=options, progress=False
        ).report
        assert [(entry.name, entry.images) for entry in report.performance.classes] == [("square", 7), ("triangle", 33)]
    error = refusal(uace.explain, model=tmp_path / "model", dataset=pictures, concepts=["red"], labels=own)
    assert error.code == "invalid_labels"
