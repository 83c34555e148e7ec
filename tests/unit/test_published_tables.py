"""Datasets and tables laid out as public ones are. pandas, `datasets` and `ImageFolder` give the right answers."""

import io

import numpy as np
import pandas
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from tests.support.samples import TINY_MODEL, encoded, npz, refusal, run, warning_codes, work_of, zipped
from tests.support.scans import parquet
from tests.support.tables import workbook
from uace.cli.requests import _explanation_options
from uace.inputs.annotations import read_annotations
from uace.inputs.dataset import open_dataset
from uace.inputs.tables import open_table
from uace.pipelines.explanation.stray_masks import refuse_stray_masks
from uace.settings import Settings

RNG = np.random.default_rng(0)
CLASSES = ["mel", "nv", "bcc"]
LABELS = RNG.integers(3, size=30)
WORDS = np.array(CLASSES)[LABELS]
NUMBERS = RNG.permutation(30)
IMAGES = [f"val/{number}.jpg" for number in NUMBERS]
FRAME = pandas.DataFrame({"image": IMAGES})
ONE_HOT = pandas.get_dummies(pandas.Series(WORDS).str.upper())
PHOTOS = {name: encoded(Image.fromarray(RNG.integers(256, size=(8, 8, 3), dtype=np.uint8))) for name in IMAGES}
QUICK = {"methods": ["bayes"]}


def csv(frame, **options):
    return frame.to_csv(**{"index": False} | options).encode()


def perfect(labels=LABELS, class_names=CLASSES, images=IMAGES, classes=3):
    """The parts of a job whose model gets every image right."""
    noise = np.random.default_rng(1).normal(size=(len(labels), classes))
    logits = 9 * np.eye(classes)[labels] + noise
    arrays = {"features": noise, "logits": logits, "similarities": noise[:, :1] / 9, "images": images}
    return {"activations": npz(**arrays, class_names=class_names), "concepts": b"hair"}


def accuracy(options=None, **parts):
    return run(QUICK | (options or {}), **perfect() | parts).summary.performance.accuracy


def image_heading(content, images=IMAGES):
    with open_table(io.BytesIO(content), "labels", Settings(), images) as table:
        assert len(list(table.cells([]))) >= 30
        return table.header[table.image_column]


SAVED = {
    "CSV": csv,
    "with pandas' index": lambda frame: csv(frame, index=True),
    "semicolons and a title": lambda frame: b"Exported on 1 May, 2024;;\r\n\r\n" + csv(frame, sep=";", decimal=","),
    "a row of units": lambda frame: csv(frame).replace(b"\n", b"\n-,-,kg\n", 1),
    "tabs in UTF-16": lambda frame: frame.to_csv(sep="\t", index=False).encode("utf-16"),
    "JSON": lambda frame: frame.to_json(orient="records").encode(),
    "xlsx": lambda frame: workbook({"notes": pandas.DataFrame({"by": ["us"]}), "data": frame}),
}
LAYOUTS = {
    "paths beside row numbers": {"id": range(30), "photo": IMAGES},
    "numbers without an extension": {"grade": LABELS, "photo": NUMBERS},
    "paths beside the masks' paths": {"mask": [f"masks/{number}.jpg" for number in NUMBERS], "photo": IMAGES},
    "the same name twice": {"name": [f"{number}.jpg" for number in NUMBERS], "photo": IMAGES},
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_column_of_images_is_found_by_its_values(layout, saved):
    assert image_heading(SAVED[saved](pandas.DataFrame(LAYOUTS[layout]).assign(weight=0.5))) == "photo"


def test_the_probe_images_may_come_late_in_a_table_of_the_whole_dataset():
    names = [f"ISIC_{at:05}" for at in range(3000)]
    table = pandas.DataFrame({"lesion": [f"HAM_{at // 2}" for at in range(3000)], "isic_id": names})
    assert image_heading(csv(table), [f"{name}.jpg" for name in names[-5:]]) == "isic_id"


@pytest.mark.parametrize(
    ("content", "code", "cause"),
    [
        (csv(pandas.DataFrame({"a": IMAGES, "b": IMAGES[::-1], "label": WORDS})), "invalid_labels", "any of the"),
        (csv(pandas.DataFrame({"a": range(30), "b": NUMBERS, "label": WORDS})), "invalid_labels", "any of the"),
        (csv(FRAME.assign(label=WORDS), header=False), "invalid_labels", "no header"),
        (csv(pandas.DataFrame({"label": WORDS}), index=True), "invalid_labels", "names like 'val/"),
        (csv(pandas.DataFrame({"id": range(30), "file": "x.png", "label": "nv"})), "image_mismatch", "'x.png'"),
    ],
    ids=["two columns of files", "two of numbers", "no header", "only row numbers", "ids beside other files"],
)
def test_row_numbers_and_rival_columns_are_never_taken_for_the_images(content, code, cause):
    error = refusal(accuracy, labels=content)
    assert (error.code, cause in error.detail) == (code, True)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.assign(dx=WORDS, fold=NUMBERS % 3, prediction=WORDS[::-1]),
        FRAME.assign(target=LABELS, fold=NUMBERS % 3),
        FRAME.join(ONE_HOT * 1.0).assign(UNK=0.0),
        FRAME.join(ONE_HOT),
    ],
    ids=["class names", "target", "one-hot", "one-hot in words"],
)
def test_labels_are_found_under_other_headings(frame):
    assert accuracy(labels=csv(frame)) == 1


def test_one_logit_takes_the_column_of_its_class():
    logit = 9.0 * (WORDS == "mel")[:, None] - 4 + RNG.random((30, 1))
    arrays = npz(features=logit, logits=logit, similarities=logit / 9, images=IMAGES, class_names=["mel"])
    assert accuracy(activations=arrays, labels=csv(FRAME.join(2 * ONE_HOT - 1))) == 1


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (FRAME.assign(first=WORDS, second=WORDS[::-1]), "`label_column`"),
        (FRAME.assign(y=LABELS, texture=WORDS[::-1]), "`label_column`"),
        (FRAME.join(ONE_HOT).assign(MEL=True), "`multi_label`"),
        (FRAME.join(ONE_HOT).assign(MEL=False), "in 0 of the columns"),
        (FRAME.assign(y=LABELS + 1.0), "count from 1"),
    ],
)
def test_unclear_labels_are_refused_with_the_cause(frame, cause):
    error = refusal(accuracy, labels=csv(frame))
    assert (error.code, cause in error.detail) == ("invalid_labels", True)


def test_the_user_can_name_the_column_of_labels():
    table = csv(FRAME.assign(label=WORDS[::-1], Consensus=LABELS))
    named = _explanation_options(label_column="consensus").model_dump(exclude_unset=True)
    assert accuracy(named, labels=table) == 1
    assert accuracy(named, dataset=zipped(PHOTOS | {"metadata.csv": table})) == 1
    assert refusal(work_of, {"label_column": "dx"}, **perfect(), labels=table).code == "invalid_labels"
    assert refusal(work_of, named, **perfect()).code == "missing_part"
    in_metadata = {"dataset": zipped(PHOTOS | {"metadata.csv": table})}
    assert refusal(accuracy, {"label_column": "dx"}, **in_metadata).code == "invalid_dataset"


@pytest.mark.parametrize("source", ["annotations", "clip"])
def test_a_concept_may_be_a_value_in_a_column_of_words(source):
    frame = FRAME.assign(view=RNG.choice(["AP", "PA", "lateral"], 30), drain=NUMBERS % 2, ward=["ICU", ""] * 15)
    expected = pandas.get_dummies(frame, columns=["view"], prefix="", prefix_sep="")[["lateral", "drain", "AP"]]
    options = work_of({"concept_source": source}, **perfect(), annotations=csv(FRAME.assign(hair=1)))[1].options

    def read(table):
        return read_annotations(io.BytesIO(csv(table)), ["Lateral", "drain", "ap"], Settings(), options)

    assert read(frame).for_images(IMAGES).tolist() == expected.to_numpy(float).tolist()
    assert "`column=value`" in refusal(read, frame.assign(earlier=frame["view"][::-1].to_numpy())).detail


def test_numbered_folders_need_the_models_order(tmp_path):
    folders = np.arange(26) % 13
    images = [f"{folder}/{at}.png" for at, folder in enumerate(folders)]
    for name in images:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    trained_on = ImageFolder(tmp_path)
    targets = [trained_on.class_to_idx[str(folder)] for folder in folders]
    given = perfect(targets, None, images, 13)
    by_folder = csv(pandas.DataFrame({"image": images, "label": folders}))
    assert "sorted as text" in refusal(accuracy, **given, labels=by_folder).detail
    assert "labels_unused" in warning_codes(run(QUICK, **given))
    assert accuracy({"model": {"class_names": trained_on.classes}}, **given, labels=by_folder) == 1
    assert accuracy(**given, labels=csv(pandas.DataFrame({"image": images, "label": targets}))) == 1
    in_order = {"model": {"class_names": list(map(str, range(13)))}}
    assert accuracy(in_order, **perfect(folders, None, images, 13)) == 1


def test_one_image_under_two_labels_is_refused(tiny_checkpoint, some_scenes):
    def job(folder):
        copy = encoded(Image.open(io.BytesIO(files[first])), "BMP")
        return run(options, model=tiny_checkpoint, dataset=zipped(files | {f"{folder}/copy.bmp": copy}))

    files, shapes = some_scenes(0, 8), ["circle", "square", "triangle"]
    options = {"model": TINY_MODEL | {"class_names": shapes}, "edits": [{"name": "flip", "kind": "flip"}]}
    first = next(iter(files))
    own = first.partition("/")[0]
    assert job(own).summary.provenance.images.used == 8
    error = refusal(job, shapes[shapes.index(own) - 1])
    assert (error.code, first in error.detail, "copy.bmp" in error.detail) == ("invalid_dataset", True, True)


def test_every_class_label_of_parquet_is_read_by_its_names():
    has_hair = NUMBERS % 3 == 0
    table = pandas.DataFrame({"file_name": IMAGES, "label": WORDS, "hair": np.where(has_hair, "yes", "no")})
    for class_names, order in ((CLASSES, CLASSES[::-1]), (None, CLASSES)):
        dataset = parquet(PHOTOS, table, order, hair=["yes", "no"])
        parts = perfect(class_names=class_names) | {"dataset": dataset}
        found = run(QUICK | {"concept_source": "annotations"}, **parts)
        assert found.summary.performance.accuracy == 1
        by_class = pandas.Series(found.measurements["annotation", 0]).groupby(found.measurements["label", 0]).sum()
        assert by_class.tolist() == np.bincount(LABELS, has_hair).tolist()


def check_for_masks(name_of, is_flat):
    disc = np.hypot(*np.mgrid[-16:16, -16:16]) < 9
    mask = encoded(Image.fromarray(disc).convert("L"), "JPEG")
    files = {f"lung_segmentation/benign/{at}.png": photo for at, photo in enumerate(PHOTOS.values())}
    files |= {f"lung_segmentation/{name_of.format(at)}": mask if is_flat else PHOTOS[IMAGES[0]] for at in range(12)}
    with open_dataset(io.BytesIO(zipped(files)), Settings()) as dataset:
        refuse_stray_masks(dataset.images, Settings())


@pytest.mark.parametrize("name_of", ["benign/{}_mask.png", "ground_truth/{}.jpg", "SegmentationClass/{}.png"])
def test_masks_among_the_images_are_refused_but_photographs_of_masks_are_not(name_of):
    error = refusal(check_for_masks, name_of, is_flat=True)
    assert (error.code, error.detail.startswith("12 of")) == ("invalid_dataset", True)
    check_for_masks(name_of, is_flat=False)
    check_for_masks("drawings/{}.png", is_flat=True)
