"""Masks in every form give the same pixels, or a message that names the cause."""

import io
import json

import numpy as np
import pytest
from matplotlib.image import imsave
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from tests.support.samples import TINY_MODEL, encoded, refusal, tarred, work_of, zipped
from uace.contract.edits import Edit
from uace.edits.mask_pictures import with_background
from uace.edits.object_masks import draw_mask
from uace.inputs.counterparts import counterparts
from uace.inputs.image_names import candidates
from uace.inputs.masks import check_object, open_mask_files, read_masks
from uace.inputs.masks_shapes import Outlines
from uace.settings import Settings

SETTINGS = Settings()
SIZE = (40, 20)
CAT, BALL = np.zeros((2, 20, 40), bool)
CAT[4:10, 10:30] = BALL[15:20, 0:4] = True
BOTH = CAT | BALL


def drawn(content, category=None, size=SIZE, orientation=1):
    with open_mask_files(io.BytesIO(content), SETTINGS) as members:
        masks = with_background(read_masks(members), SETTINGS)
        [place] = counterparts(["images/1.jpg"], [mask.name for mask in masks], "masks")
        picture = draw_mask(masks[place], category, "1.jpg", size, orientation, SETTINGS).picture
    assert set(np.unique(picture)) <= {0, 255}
    return np.asarray(picture) > 0


def png(picture, **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    return zipped({"1.png": encoded(picture, **options)})


def with_palette(indices, *colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colours).tolist())
    return picture


def coloured(colour, ground):
    return np.where(BOTH[..., None], colour, ground).astype(np.uint8)


def plotted(mask):
    imsave(file := io.BytesIO(), mask, vmin=0, vmax=1)
    return file.getvalue()


LABELS = (CAT + 2 * BALL).astype(np.uint8)
PICTURES = {
    "0 and 255": png(BOTH * np.uint8(255)),
    "0 and 1": png(BOTH * np.uint8(1)),
    "one bit": png(BOTH),
    "16 bits": png(CAT * np.uint16(256) + BALL),
    "colour": png(coloured((0, 0, 1), (0, 0, 0))),
    "opaque RGBA": png(coloured((255, 0, 0, 255), (0, 0, 0, 255))),
    "black on transparent": png(coloured((0, 0, 0, 255), (255, 255, 255, 0))),
    "grey with alpha": png(coloured((0, 90), (255, 0))),
    "palette": png(with_palette(LABELS, (0, 0, 0), (128, 0, 0), (0, 0, 0))),
    "palette on purple": png(with_palette(LABELS, (68, 1, 84), (30, 140, 140), (250, 230, 40))),
    "palette with white first": png(with_palette(~BOTH, (255, 255, 255), (0, 0, 0))),
    "palette with transparency": png(with_palette(~BOTH, (0, 0, 0), (9, 9, 9)), transparency=1),
    "1 and 2": png(BOTH + np.uint8(1)),
    "purple and yellow, from matplotlib": zipped({"1.png": plotted(BOTH)}),
    "red on white": png(coloured((255, 0, 0), (255, 255, 255))),
    "red on blue": png(coloured((255, 0, 0), (0, 0, 255))),
    "two classes in grey": png(CAT * np.uint8(255) + BALL * np.uint8(128)),
    "with a suffix": zipped({"1_Segmentation.png": encoded(Image.fromarray(BOTH))}),
    "twice the size": png(np.kron(BOTH, np.ones((2, 2), np.uint8))),
    "TIFF in a compressed tar": tarred({"masks/1.TIF": encoded(Image.fromarray(BOTH), "TIFF")}, "gz"),
    "among notes": zipped({"1.png": encoded(Image.fromarray(BOTH)), "README.txt": "Masks", "meta.json": "{}"}),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_marks_the_object_however_it_was_saved(name):
    assert np.array_equal(drawn(PICTURES[name]), BOTH)


@pytest.mark.parametrize(
    "picture", [LABELS, np.dstack([LABELS] * 3), with_palette(LABELS, (0,) * 3, (9,) * 3, (7,) * 3)]
)
def test_a_pixel_value_chooses_the_object(picture):
    assert np.array_equal(drawn(png(picture), 2), BALL)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_mask_follows_its_image_upright(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(Image.fromarray(BOTH), exif=exif)))))
    for content in (png(BOTH), png(upright), png(BOTH, exif=exif), coco()):
        assert np.array_equal(drawn(content, size=(20, 40), orientation=orientation), upright)


@pytest.mark.parametrize(("size", "is_assumed"), [(None, True), ((20, 40), False), ((40, 20), False)])
def test_shapes_without_a_size_cannot_tell_which_way_up_they_are(size, is_assumed):
    outlines = Outlines("1.xml", [], size)
    assert draw_mask(outlines, None, "1.jpg", (20, 40), 6, SETTINGS).orientation_assumed == is_assumed


def coco(cat=None, image=None):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": "1.jpg", "width": 40, "height": 20} | (image or {})],
            "categories": [{"id": 1, "name": "Cat"}, {"id": 2, "name": "ball"}],
            "annotations": [
                {"image_id": 7, "category_id": 1} | (cat or {"bbox": [10, 4, 20, 6], "segmentation": []}),
                {"image_id": 7, "category_id": 2, "bbox": [0, 15, 4.2, 9]},
                {"image_id": 8, "category_id": 1, "bbox": [0, 0, 40, 20]},
            ],
        }
    ).encode()


def voc(size="<size><width>40</width><height>20</height></size>"):
    def box(left, top, right, bottom):
        return f"<bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>"

    return (
        f"<annotation><filename>old name.jpg</filename>{size}"
        f"<object><part><name>tail</name>{box(1, 1, 5, 5)}</part><name> cat </name>{box(11, 5, 30, 10)}</object>"
        f"<object><name>ball</name>{box(1, 16, '4.0', 20)}</object></annotation>"
    )


YOLO = "0 0.5 0.35 0.5 0.3\n1 0.05 0.875 0.1 0.25\n"
# Column by column: 204 pixels of background, then 6 of the cat and 14 of background in turn, and the rest.
RUNS = [204, *[6, 14] * 19, 6, 210]
# 204 is 12 + 6·32. From the fourth on, each is the change from two runs before: 0, and last 196, or 4 + 6·32.
PACKED_RUNS = chr(48 + 32 + 12) + "66>" + "0" * 37 + chr(48 + 32 + 4) + "6"
SHAPES = {
    "COCO boxes": coco(),
    "COCO with a byte order mark": coco().decode().encode("utf-8-sig"),
    "COCO in UTF-16 beside notes": zipped({"a.json": coco().decode().encode("utf-16"), "info.json": "{}"}),
    "COCO with its images": tarred({"train/_annotations.coco.json": coco(), "train/1.jpg": b"?"}),
    "COCO without sizes": coco(image={"width": None, "height": 0, "file_name": "C:\\data\\images\\1.jpg"}),
    "COCO with ids of mixed types": coco({"image_id": 7.0, "category_id": 1.0, "bbox": [10, 4, 20, 6]}, {"id": "7"}),
    "COCO runs": coco({"segmentation": {"size": [20, 40], "counts": RUNS}, "bbox": [0, 0, 1, 1]}),
    "COCO packed runs": coco({"segmentation": {"size": [20, 40], "counts": PACKED_RUNS}}),
    "COCO polygon": coco({"segmentation": [[10, 4, 30, 4, 30, 10, 10, 10]], "bbox": [0, 0, 1, 1]}),
    "VOC": zipped({"Annotations/1.xml": voc(), "ImageSets/Main/train.txt": "1"}),
    "VOC without a size": zipped({"1.xml": voc("<size><width>0</width><height>0</height></size>")}),
    "VOC in UTF-16": zipped({"1.xml": f'<?xml version="1.0" encoding="UTF-16"?>{voc("")}'.encode("utf-16")}),
    "YOLO": zipped({"labels/1.txt": YOLO, "labels/classes.txt": "cat\nball\n"}),
    "YOLO from Windows": zipped(
        {
            "1.txt": f"\n{YOLO}\n".replace(" ", "\t").replace("\n", "\r\n").encode("utf-8-sig"),
            "obj.names": "cat\r\nball",
        }
    ),
    "YOLO with confidences": zipped({"1.txt": YOLO.replace("\n", " 0.9\n"), "data.yaml": "names: [cat, ball]"}),
    "YOLO pose": zipped({"1.txt": YOLO.replace("\n", " 0.3 0.3 1 0 0 0\n"), "classes.txt": "cat\nball"}),
    "YOLO pose with visible keypoints": zipped({"1.txt": YOLO.replace("\n", " 0.3 0.3 2\n"), "a.names": "cat\nball"}),
    "YOLO pose without visibility": zipped(
        {"1.txt": YOLO.replace("\n", " 0.3 0.3 0.6 0.4\n"), "data.yaml": "kpt_shape: [2, 2]\nnames: [cat, ball]"}
    ),
    "YOLO polygon": zipped(
        {
            "set/labels/1.txt": "0 .25 .2 .75 .2 .75 .5 .25 .5\n1.0 5e-2 0.875 0.1 0.25",
            "set/data.yml": "names:\n  1: ball\n  0: cat",
            "set/train.txt": "images/1.jpg",
        }
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_mark_the_object_in_every_format(name):
    for category, expected in ((None, BOTH), ("CAT", CAT), ("ball", BALL)):
        assert np.array_equal(drawn(SHAPES[name], category), expected)


def test_a_run_may_be_shorter_than_the_one_before_last():
    # The runs 1, 5, 2, 3, 1. The last two are written as 3 − 5 and 1 − 2, in five bits of two's complement.
    runs = {"segmentation": {"size": [3, 4], "counts": "152" + chr(48 + 30) + chr(48 + 31)}}
    found = drawn(coco(runs, {"width": 4, "height": 3}), "cat", (4, 3))
    assert found.T.ravel().tolist() == [0, 1, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0]


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_a_mask_that_pycocotools_encoded_is_read_back_exactly(share):
    expected = np.random.default_rng(0).random((20, 40)) < share
    counts = coco_mask.encode(np.asfortranarray(expected, np.uint8))["counts"].decode()
    assert np.array_equal(drawn(coco({"segmentation": {"size": [20, 40], "counts": counts}}), "cat"), expected)


MALFORMED_RUNS = {
    "too few pixels": ([20, 40], [10, 10]),
    "too many pixels": ([20, 40], [10, 5000]),
    "no runs": ([20, 40], []),
    "a negative run": ([20, 40], [900, -100]),
    "a sum that is right only in 32 bits": ([20, 40], [2**32, 800]),
    "infinity": ([20, 40], [float("inf")]),
    "nested lists": ([20, 40], [[800]]),
    "null": ([20, 40], None),
    "an empty string": ([20, 40], ""),
    "a string that is cut inside a number": ([20, 40], PACKED_RUNS[:-1]),
    "a string that is too long": ([20, 40], PACKED_RUNS + "5"),
    "a number without an end": ([20, 40], "o" * 1000),
    "a NUL in the string": ([20, 40], PACKED_RUNS[:5] + "\0" + PACKED_RUNS[5:]),
    "a negative size": ([-20, -40], [800]),
    "an empty size": ([0, 40], [0]),
    "three sides": ([20, 40, 1], [800]),
}


@pytest.mark.parametrize("name", MALFORMED_RUNS)
def test_malformed_runs_never_reach_pycocotools(name, monkeypatch):
    monkeypatch.delattr(coco_mask, "frPyObjects")
    size, counts = MALFORMED_RUNS[name]
    content = coco({"segmentation": {"size": size, "counts": counts}}, {"width": None, "height": None})
    error = refusal(drawn, content)
    assert (error.code, error.part) == ("invalid_masks", "masks")


def test_a_huge_run_length_mask_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.delattr(coco_mask, "frPyObjects")
    runs = {"segmentation": {"size": [200_000, 400_000], "counts": [200_000 * 400_000]}}
    assert refusal(drawn, coco(runs, {"width": None, "height": None})).code == "limit_exceeded"


@pytest.mark.parametrize("seed", range(5))
def test_polygons_cover_the_pixels_that_pycocotools_gives(seed):
    corners = np.random.default_rng(seed).uniform(-2, (42, 22), size=(2, 5, 2)).round(2)
    content = coco({"id": 1, "segmentation": corners.reshape(2, -1).tolist()})
    oracle = COCO()
    oracle.imgs = {7: json.loads(content)["images"][0]}
    assert np.array_equal(drawn(content, 1), oracle.annToMask(json.loads(content)["annotations"][0]))


def test_a_category_that_is_named_by_a_number_is_not_the_one_with_that_id():
    content = coco().replace(b'"ball"', b'"1"')
    assert np.array_equal(drawn(content, "1"), BALL)
    with open_mask_files(io.BytesIO(content), SETTINGS) as members:
        assert (
            refusal(check_object, Edit(name="e", kind="erase", object=1), read_masks(members)).code == "invalid_masks"
        )


@pytest.mark.parametrize("colour", [255, 128, (255, 0, 0)])
@pytest.mark.parametrize("quality", [75, 95])
def test_a_jpeg_mask_is_what_is_above_half(colour, quality):
    picture = Image.fromarray(coloured(colour, (0, 0, 0)))
    assert np.array_equal(drawn(zipped({"1.jpg": encoded(picture, "JPEG", quality=quality)})), BOTH)


def test_a_png_that_was_once_a_jpeg_loses_its_noise():
    noisy = Image.open(io.BytesIO(encoded(Image.fromarray(BOTH).convert("L"), "JPEG", quality=90)))
    assert np.count_nonzero(noisy) > 1.2 * BOTH.sum()
    assert np.array_equal(drawn(png(noisy)), BOTH)


@pytest.mark.parametrize("mask", [np.zeros_like(BOTH), ~BOTH], ids=["empty", "a close-up"])
def test_the_whole_set_says_which_of_two_colours_is_the_background(mask):
    files = {f"{at}.png": plotted(BOTH) for at in range(2, 8)} | {"1.png": plotted(mask)}
    assert np.array_equal(drawn(zipped(files)), mask)


@pytest.mark.parametrize("has_palette", [False, True])
def test_vocs_void_is_not_the_object(has_palette):
    values = (15 * CAT + 255 * BALL).astype(np.uint8)
    picture = with_palette(values, *[(at, 0, 0) for at in range(255)], (224, 224, 192)) if has_palette else values
    assert np.array_equal(drawn(png(picture)), CAT)


def test_shapes_are_scaled_to_a_resized_image():
    assert np.array_equal(drawn(coco(), size=(80, 40)), np.kron(BOTH, np.ones((2, 2))))


PHOTOGRAPH = np.random.default_rng(0).integers(256, size=(40, 80, 3), dtype=np.uint8)
ENTITIES = '<!DOCTYPE annotation [<!ENTITY name "cat">]>' + voc().replace("ball", "&name;")
REFUSED = [
    (png(BOTH.T.copy()), "'1.png' is 20 × 40, and its image '1.jpg' is 40 × 20"),
    (png(LABELS + 1), "several values but no zero"),
    (png(PHOTOGRAPH), "colours of a photograph"),
    (zipped({"1.png": encoded(Image.fromarray(LABELS), "JPEG")}), "it is a JPEG"),
    (zipped({"1.jpg": encoded(Image.linear_gradient("L"), "JPEG")}), "JPEG that is not just a bright object"),
    (zipped({"1.jpg": encoded(Image.fromarray(CAT * np.uint8(255) + ~CAT * np.uint8(90)), "JPEG")}), "on black"),
    (png(np.repeat([[1, 2]] * 20, 20, axis=1).astype(np.uint8)), "no zero"),
    (zipped({"1.npy": b"?"}), "holds no masks, only '1.npy'"),
    (zipped({"1.txt": "0 0.5 0.35 0.5 0.3 0.3 0.3 0.6 0.4"}), "polygons, or boxes with keypoints"),
    (coco({"segmentation": [[0, 0, 900_000, 0, 0, 900_000]]}), "pixels long"),
    (zipped({}), "holds no masks"),
    (zipped({"1.png": b"?", "1.txt": YOLO}), "both pictures and YOLO for '1'"),
    (zipped({"1.png": b"?", "2.png": b"?", "all.json": coco()}), "both pictures and COCO for '1'"),
    (zipped({"1.json": '{"shapes": []}', "2.json": '{"shapes": []}'}), "Export the labels as COCO"),
    (b"image,x,y\n", "is not COCO JSON"),
    (b"[]", "no `images` and `annotations`"),
    (coco()[:-9], "is not COCO JSON"),
    (coco({"area": 3}), "lacks 'bbox'"),
    (coco({"bbox": [1, 1, float("nan"), 2]}), "not a number"),
    (coco({"bbox": [9, 9, -3, 2]}), "negative width"),
    (coco({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}), "odd number"),
    (coco({"segmentation": {"size": [40, 20], "counts": RUNS}}), "does not have that image's size"),
    (coco({"segmentation": {"size": [20, 40], "counts": RUNS[:-1]}}), "does not have that image's size"),
    (coco(image={"width": 30}), "is 30 × 20"),
    (zipped({"1.xml": ENTITIES}), "DOCTYPE"),
    (zipped({"1.xml": voc()[:-3]}), "'1.xml' is not VOC XML"),
    (zipped({"1.xml": "<annotations/>"}), "starts with <annotations>"),
    (zipped({"1.xml": voc().replace("<xmax>30</xmax>", "")}), "no <bndbox> with"),
    (
        zipped({"1.txt": YOLO + "0 20 7 20 6"}),
        "Line 3 of '1.txt' is not a YOLO label: its coordinates are not fractions",
    ),
    (zipped({"1.txt": YOLO.replace(".", ",")}), "Line 1"),
    (zipped({"1.txt": "0.5 0.5 0.1 0.1"}), "class's number"),
    (zipped({"1.txt": "0 0.5 0.5"}), "2 coordinates"),
    (zipped({"1.txt": YOLO, "data.yaml": "names: [cat"}), "not readable YAML"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_mask_that_cannot_be_used_is_refused_with_its_cause(content, cause):
    error = refusal(drawn, content)
    assert (error.code, error.part) == ("invalid_masks", "masks")
    assert cause in error.detail


def test_a_value_cannot_be_chosen_in_a_mask_of_colours():
    assert "it is in colour" in refusal(drawn, PICTURES["colour"], 1).detail


def test_a_stated_size_is_bounded():
    assert refusal(drawn, coco(image={"width": 400_000, "height": 200_000})).code == "limit_exceeded"


@pytest.mark.parametrize(
    ("offered", "places"),
    [
        (["dog/1.png", "cat/1.png"], [1, 0]),
        (["masks/cat/1.png", "masks/dog/1.png"], [0, 1]),
        (["Cat/1.PNG", "dog/1.jpg.png"], [0, 1]),
        (["masks/dog/1.png"], [None, 0]),
        (["cat/1.png", "cat/1.jpg", "cat/2.png"], [1, None]),
        (["cat/1_mask.png"], [0, None]),
        (["masks/dog/1-lung-mask.jpg", "masks/cat/1-lung-mask.jpg"], [1, 0]),
        (["cat/1_2.png", "cat/11_mask.png"], [None, None]),
    ],
)
def test_masks_are_matched_by_folder_and_name(offered, places):
    assert counterparts(["images/cat/1.jpg", "images/dog/1.jpg"], offered, "masks") == places


def test_masks_in_a_folder_beside_each_class_are_matched():
    assert counterparts(["a/images/1.png", "b/images/1.png"], ["b/masks/1.png", "a/masks/1.png"], "masks") == [1, 0]


@pytest.mark.parametrize(
    ("images", "offered"),
    [
        (["1.png"], ["1_mask.png", "1_mask_1.png"]),
        (["cat/1.jpg", "dog/1.jpg"], ["1.png"]),
        (["1.jpg"], ["a/1.png", "b/1.png"]),
    ],
)
def test_a_name_that_could_mean_two_is_refused(images, offered):
    assert "cannot be matched one to one" in refusal(counterparts, images, offered, "masks").detail


def test_admission_matches_the_masks_once_for_all_edits(monkeypatch, tiny_checkpoint, scene_files):
    calls = []
    monkeypatch.setattr("uace.inputs.counterparts.candidates", lambda *names: calls.append(1) or candidates(*names))
    files = {f"once/{name}": file for name, file in scene_files.items()}
    edits = [{"name": f"erased {at}", "kind": "erase"} for at in range(50)]
    work_of({"model": TINY_MODEL, "edits": edits}, model=tiny_checkpoint, dataset=zipped(files), masks=zipped(files))
    assert len(calls) == 2  # By whole names, and by names without their extensions.
