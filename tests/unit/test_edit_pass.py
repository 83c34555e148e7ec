"""Each edit against the same change made by hand. Most tests use a model whose logits are its input."""

import colorsys
import io
import json
import tracemalloc
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from torch import nn
from torchvision import transforms as T

from tests.support.classifiers import exported
from tests.support.samples import TINY_MODEL, encoded, refusal, tarred, zipped
from uace import Options
from uace.edits.edit_pass import check_images, open_edits, run_edits
from uace.inputs.archive import open_archive
from uace.networks.cache import Cache, digest
from uace.networks.classifiers.in_memory import ModelInMemory
from uace.networks.classifiers.predictions import Checkpoint, Predictions
from uace.networks.images.image_pass import read_images
from uace.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore:.*(ONNX|will be removed).*:DeprecationWarning")

SIDE = 24
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
CROP = T.Compose([T.Resize(SIDE), T.CenterCrop(SIDE)])
USUAL = T.Compose([CROP, T.ToTensor(), T.Normalize(MEAN, STD)])
FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"


def noise(seed, size=(48, SIDE), channels=3):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size[::-1], channels), dtype=np.uint8))


def rectangle(box, size=(48, SIDE)):
    mask = Image.new("L", size)
    mask.paste(255, box)
    return mask


def solid(colour, size=(30, 30)):
    return Image.new("RGB" if len(colour) == 3 else "RGBA", size, colour)


PHOTOS = {f"cat/{at}.png": noise(at) for at in range(5)}
VIEWS = np.array([CROP(photo) for photo in PHOTOS.values()])
# The crop starts 12 pixels from the left.
MASKS = {name: rectangle((14, 3, 20, 10)) for name in PHOTOS}
OBJECT = np.asarray(rectangle((2, 3, 8, 10), (SIDE, SIDE)))[..., None] > 0
STAMP = noise(9, (SIDE, SIDE), 4)


class Echo(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.head = nn.Linear(width, width, bias=False)
        nn.init.eye_(self.head.weight)

    def forward(self, batch):
        return self.head(batch.flatten(1).float())


def packed(files):
    return zipped({name: file if isinstance(file, bytes) else encoded(file) for name, file in files.items()})


def run(edits, photos=PHOTOS, *, transform=USUAL, module=None, checkpoint=None, settings=None, options=None, **parts):
    """The pass as the pipeline calls it. An edit without a name is named after its place."""
    edits = [{"name": f"edit {at}"} | edit for at, edit in enumerate(edits if isinstance(edits, list) else [edits])]
    parsed = Options.parse({"edits": edits} | ({"model": TINY_MODEL} if checkpoint else {}) | (options or {}))
    settings = Settings(**{"cache_bytes": 10**9 if "data_dir" in (settings or {}) else 0} | (settings or {}))
    cache, first = Cache("local", settings), next(iter(photos.values()))
    files = {part: io.BytesIO(given if isinstance(given, bytes) else packed(given)) for part, given in parts.items()}
    if checkpoint:
        source = Checkpoint(io.BytesIO(checkpoint), digest(checkpoint).hex())
    else:
        source = ModelInMemory(module or Echo(transform(first).numel()), transform, parsed.model, first.size)
    with open_archive(io.BytesIO(packed(photos)), settings) as dataset, open_edits(files, parsed, settings) as inputs:
        check_images(inputs, dataset.images, cache, settings)
        usable = read_images(dataset.images, [], cache, settings)
        images = [image for image in dataset.images if image.name in usable.names]
        model = Predictions(source, parsed.model, cache, settings, lambda *_: None)
        return run_edits(inputs, images, usable.arrays["pixels"], model, cache, settings, parsed.seed, lambda *_: None)


def one(edit, photos=PHOTOS, **keywords):
    return run(edit, photos, **keywords).edited[0]


def views(logits):
    """What `Echo` saw through `USUAL`, as (n, H, W, 3) levels."""
    return np.rint(255 * (logits.reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1) * STD + MEAN))


def over(view, layer):
    layer = np.asarray(layer, float)
    return view + (layer[..., :3] - view) * layer[..., 3:] / 255


def assert_levels(logits, expected, tolerance=0.51):
    assert np.abs(views(logits) - np.asarray(expected, float)).max() <= tolerance


def warned(result):
    return {warning.code: warning.detail for warning in result.warnings}


def each_view(change):
    return [np.asarray(change(Image.fromarray(view))) for view in VIEWS]


def turned(degrees):
    def turn(colour):
        hue, saturation, value = colorsys.rgb_to_hsv(*colour.astype(float))
        return colorsys.hsv_to_rgb((hue + degrees / 360) % 1, saturation, value)

    return np.apply_along_axis(turn, -1, VIEWS)


def framed(width, colour):
    return np.where(np.pad(np.ones((SIDE - 2 * width,) * 2, bool), width)[..., None], VIEWS, colour)


def through_jpeg(quality):
    return each_view(lambda view: Image.open(io.BytesIO(encoded(view, "JPEG", quality=quality))))


LUMA = (VIEWS @ [0.299, 0.587, 0.114])[..., None]
BY_HAND = [
    ({"kind": "grey"}, LUMA),
    ({"kind": "grey", "strength": 0.25}, 0.75 * VIEWS + 0.25 * LUMA),
    ({"kind": "hue"}, turned(180)),
    ({"kind": "hue", "strength": -50}, turned(-50)),
    ({"kind": "brightness"}, VIEWS / 2),
    ({"kind": "brightness", "strength": 1.5}, np.minimum(1.5 * VIEWS, 255)),
    ({"kind": "blur"}, each_view(lambda view: view.filter(ImageFilter.GaussianBlur(2)))),
    ({"kind": "jpeg"}, through_jpeg(10)),
    ({"kind": "jpeg", "strength": 60}, through_jpeg(60)),
    ({"kind": "border"}, framed(1, 0)),
    ({"kind": "border", "strength": 0.25, "colour": "#ff0000"}, framed(6, (255, 0, 0))),
    ({"kind": "flip"}, VIEWS[:, :, ::-1]),
    ({"kind": "flip", "direction": "vertical"}, VIEWS[:, ::-1]),
]


@pytest.mark.parametrize("batch_size", [None, 3])
def test_each_filter_changes_the_view_as_it_says(batch_size):
    result = run([edit for edit, _ in BY_HAND], settings={"batch_size": batch_size})
    assert (result.warnings, result.cache) == ([], None)
    for edited, (edit, expected) in zip(result.edited, BY_HAND, strict=True):
        assert (edited.rows.tolist(), edited.before, edited.control) == ([0, 1, 2, 3, 4], None, None)
        assert edited.after.dtype == np.float32
        assert_levels(edited.after, expected, 1.2 if edit["kind"] == "grey" else 0.51)  # Pillow's blend rounds down.


@pytest.mark.parametrize("transform", [USUAL, T.Compose([T.Grayscale(3), USUAL])], ids=["colour", "grey"])
def test_noise_has_its_strength_and_differs_between_images(transform):
    photos = {"a.png": solid((120,) * 3), "b.png": solid((130,) * 3)}
    first, second = views(one({"kind": "noise"}, photos, transform=transform).after)
    assert (first - 120).std() == pytest.approx(25.5, rel=0.1)
    assert abs((first - 120).mean()) < 4
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.15


def test_an_overlay_is_stretched_to_the_view_and_not_to_the_image():
    stamp = Image.new("RGBA", (10, 6))
    stamp.paste((255, 0, 0, 128), (0, 0, 10, 3))
    edited = one({"kind": "overlay", "file": "stamp.png"}, materials={"stamp.png": stamp})
    assert_levels(edited.after, over(VIEWS, stamp.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))


def test_an_overlay_takes_a_box_and_an_opacity_and_its_control_stays_in_that_box():
    stamp, photos = noise(9, (12, 6), 4), {"a.png": solid((0, 0, 0)), "b.png": solid((0, 0, 1))}
    edit = {"kind": "overlay", "file": "stamp.png", "box": [0.5, 0.25, 1, 0.5], "opacity": 0.5}
    result = run(edit, photos, materials={"stamp.png": stamp})
    after, (control, other) = views(result.edited[0].after)[0], views(result.edited[0].control)
    expected = np.zeros((SIDE, SIDE, 3))
    expected[6:12, 12:] = over(0, np.asarray(stamp) * [1, 1, 1, 0.5])
    assert np.abs(after - expected).max() <= 1
    assert sorted(control[6:12, 12:].reshape(-1, 3).tolist()) == sorted(after[6:12, 12:].reshape(-1, 3).tolist())
    assert control.sum() == after.sum()
    assert (control != after).any(axis=2).sum() > 60
    assert np.abs(control - other).max() > 20
    assert result.warnings == []


def test_a_solid_stamp_is_scattered_over_the_view_and_a_tint_has_no_useful_control():
    photos, materials = {"a.png": solid((0, 0, 0))}, {"red.png": solid((255, 0, 0))}
    result = run({"kind": "overlay", "file": "red.png", "box": [0, 0, 0.25, 0.25]}, photos, materials=materials)
    red = views(result.edited[0].control)[0, ..., 0] == 255
    assert (red.sum(), result.warnings) == (36, [])
    assert red[:6, :6].sum() < 10
    tinted = run({"kind": "overlay", "file": "red.png", "opacity": 0.3}, photos, materials=materials)
    assert "looks almost the same" in warned(tinted)["weak_control"]


@pytest.mark.parametrize("font", [None, "DejaVuSerif-Bold.ttf"])
def test_text_is_drawn_in_its_font_size_place_and_colour(font):
    edit = {"kind": "text", "text": "Hé", "size": 0.5, "position": [0.5, 0.25], "colour": "blue", "opacity": 0.6}
    parts = {"materials": {font: (FONTS / font).read_bytes()}} if font else {}
    edited, ink = one(edit | {"font": font}, **parts), Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(ink).text((12, 6), "Hé", 255, ImageFont.truetype(FONTS / (font or "DejaVuSans.ttf"), 12), "mm")
    assert_levels(edited.after, VIEWS + (np.array([0, 0, 255]) - VIEWS) * 0.6 * np.asarray(ink)[..., None] / 255, 1.1)
    assert_levels(
        edited.control[:1], np.where(np.arange(SIDE)[:, None, None] < 13, views(edited.control[:1]), VIEWS[0])
    )
    assert not np.array_equal(edited.control, edited.after)


def test_a_background_is_cropped_to_cover_the_view_and_paired_with_another():
    sea = noise(20, (SIDE, 3 * SIDE))
    materials = {"scenes/sea/1.png": sea, "scenes/forest/1.png": solid((0, 90, 0))}
    edits = [{"kind": "background", "folder": "sea"}, {"kind": "background", "folder": "sea", "against": "forest"}]
    alone, paired = run(edits, materials=materials, masks=MASKS, settings={"batch_size": 2}).edited
    assert alone.before is None
    assert_levels(alone.after, np.where(OBJECT, VIEWS, np.asarray(sea)[SIDE : 2 * SIDE]))
    assert_levels(paired.after, views(alone.after))
    assert_levels(paired.before, np.where(OBJECT, VIEWS, (0, 90, 0)))


def test_erase_fills_the_object_and_its_control_the_same_shape_elsewhere():
    result = run({"kind": "erase", "colour": "#010203"}, masks=MASKS)
    assert_levels(result.edited[0].after, np.where(OBJECT, (1, 2, 3), VIEWS))
    corners = set()
    for control, view in zip(views(result.edited[0].control), VIEWS, strict=True):
        filled = (control == (1, 2, 3)).all(axis=2)
        left, top, right, bottom = Image.fromarray(filled).getbbox()
        assert (right - left, bottom - top, filled.sum()) == (6, 7, 42)
        assert not (filled & OBJECT[..., 0]).any()
        assert (control == view)[~filled].all()
        corners.add((left, top))
    assert (len(corners) > 2, result.warnings) == (True, [])


def test_the_control_of_a_large_object_overlaps_it_least_and_is_warned_of():
    result = run({"kind": "erase"}, masks=dict.fromkeys(PHOTOS, rectangle((12, 0, 30, SIDE))))
    filled = (views(result.edited[0].control)[0] == 128).all(axis=2)
    assert (filled.sum(), filled[:, :18].sum()) == (18 * SIDE, 12 * SIDE)
    assert "5 of 5 images" in warned(result)["weak_control"]


def test_an_edit_chooses_its_object_among_the_categories():
    coco = {
        "images": [{"id": at, "file_name": name, "width": 48, "height": SIDE} for at, name in enumerate(PHOTOS)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "ball"}],
        "annotations": [{"image_id": at, "category_id": 1, "bbox": [14, 3, 6, 7]} for at in range(5)]
        + [{"image_id": 2, "category_id": 2, "bbox": [12, 20, 24, 4]}],
    }
    edits = [{"kind": "erase", "object": "Cat"}, {"kind": "erase", "object": 2}]
    cat, ball = run(edits, masks=json.dumps(coco).encode()).edited
    assert_levels(cat.after, np.where(OBJECT, 128, VIEWS))
    assert ball.rows.tolist() == [2]
    assert_levels(ball.after, np.where(np.arange(SIDE)[:, None, None] >= 20, 128, VIEWS[2]))


def test_pairs_go_through_the_whole_preprocessing_whatever_it_is():
    copies = {f"retouched/cat/{at}.bmp": encoded(noise(at + 10, (60, 70)), "BMP") for at in range(5)}
    for transform in (USUAL, lambda photo: USUAL(photo) ** 3):
        edited = one({"kind": "pairs", "folder": "retouched"}, transform=transform, materials=copies)
        expected = [transform(noise(at + 10, (60, 70))).flatten() for at in range(5)]
        np.testing.assert_allclose(edited.after, expected, atol=1e-6)
        assert len(edited.examples) == 4


def as_array(photo):
    return torch.tensor(np.array(photo))


COLOUR_MAPS = {
    "bgr": lambda photo: T.PILToTensor()(photo).flip(0) - torch.tensor([104.0, 117, 123]).view(3, 1, 1),
    "channels last": lambda photo: as_array(photo) / 127.5 - 1,
    "bytes": T.PILToTensor(),
    "bytes in bgr": lambda photo: T.PILToTensor()(photo).flip(0),
    "yuv": lambda photo: (
        as_array(photo).float() @ torch.tensor([[0.3, -0.1, 0.6], [0.6, -0.3, -0.5], [0.1, 0.4, -0.1]])
    ),
    "grey": T.Compose([T.Grayscale(), T.ToTensor(), T.Normalize(0.4, 0.2)]),
    "grey thrice": T.Compose([T.Grayscale(3), T.ToTensor(), T.Normalize(MEAN, STD)]),
}


@pytest.mark.parametrize("name", COLOUR_MAPS)
def test_the_view_is_recovered_from_any_linear_map_of_colours(name):
    colour_map, stamp = COLOUR_MAPS[name], STAMP.copy()
    stamp.paste((0, 0, 0, 0), (0, 0, SIDE, 12))
    edit, transform = {"kind": "overlay", "file": "s.png"}, T.Compose([CROP, colour_map])
    edited = one(edit, transform=transform, materials={"s.png": stamp})
    level = float((colour_map(solid((255,) * 3)).float() - colour_map(solid((0,) * 3))).abs().max()) / 255
    for after, view in zip(edited.after, VIEWS, strict=True):
        by_hand = colour_map(Image.fromarray(np.rint(over(view, stamp)).astype(np.uint8))).float()
        np.testing.assert_allclose(after, by_hand.flatten(), atol=level * (2.01 if "grey" in name else 0.01))
        top = (slice(None), slice(12)) if by_hand.shape[0] < SIDE else slice(12)
        assert np.array_equal(after.reshape(by_hand.shape)[top], colour_map(Image.fromarray(view))[top])


def test_a_resize_in_floats_leaves_no_trace_of_the_original_under_an_opaque_edit():
    resize = T.Resize((SIDE, SIDE), T.InterpolationMode.BICUBIC)
    transform = T.Compose([T.ToTensor(), resize, T.Normalize(MEAN, STD)])
    photos = {"a.png": noise(0, (17, 17)).point(lambda level: 255 * (level > 127))}
    edited = one({"kind": "erase"}, photos, transform=transform, masks={"a.png": solid((1, 1, 1), (17, 17))})
    assert_levels(edited.after, 128)


NOT_AFFINE = {
    "gamma": lambda photo: T.ToTensor()(CROP(photo)) ** 0.9,
    "clipped": lambda photo: USUAL(photo).clamp(-1.5, 1.5),
    "standardised": lambda photo: (USUAL(photo) - USUAL(photo).mean()) / (USUAL(photo).std() + 1e-6),
    "centred": lambda photo: USUAL(photo) - USUAL(photo).mean(),
    "stretched contrast": lambda photo: USUAL(ImageOps.autocontrast(photo)),
    "equalised": lambda photo: USUAL(ImageOps.equalize(photo)),
    "hsv": lambda photo: T.ToTensor()(CROP(photo).convert("HSV")),
    "trimmed": lambda photo: USUAL(photo.crop(photo.getbbox())),
    "less a mean image": lambda photo: USUAL(photo) - torch.linspace(0, 1, SIDE),
    "flat": lambda photo: USUAL(photo).reshape(-1, 1, 1),
}


@pytest.mark.parametrize("name", NOT_AFFINE)
def test_a_preprocessing_that_hides_the_view_is_refused_with_the_alternative(name):
    error = refusal(run, {"kind": "flip"}, transform=NOT_AFFINE[name])
    assert (error.code, "`pairs`" in error.detail) == ("edit_unsupported", True)


@pytest.mark.parametrize("fill", [(0, 0, 0), (255, 255, 255), (124, 116, 104)])
def test_padding_is_neither_object_nor_background(fill):
    def padded(photo):
        return USUAL(ImageOps.pad(photo, (SIDE, SIDE), color=fill))

    photos = {"wide.png": noise(0, (SIDE, 12)), "grey.png": noise(1, (12, SIDE)).convert("L").convert("RGB")}
    masks = {"wide.png": rectangle((0, 0, 5, 12), (SIDE, 12)), "grey.png": rectangle((0, 0, 12, SIDE), (12, SIDE))}
    edits = [{"kind": "background", "folder": "."}, {"kind": "erase"}, {"kind": "grey"}]
    behind, erased, grey = run(
        edits, photos, transform=padded, masks=masks, materials={"1.png": solid((9, 9, 9))}
    ).edited
    assert behind.rows.tolist() == grey.rows.tolist() == [1]
    expected = np.array(ImageOps.pad(photos["wide.png"], (SIDE, SIDE), color=fill))
    expected[6:18, 5:] = 9
    assert_levels(behind.after, expected)
    for logits in (erased.after[1], erased.control[1]):
        assert (views(logits)[0, 6:18] == 128).all(axis=2).sum() == 60
        assert (views(logits)[0, [*range(6), *range(18, SIDE)]] == fill).all()


def stamped_by_hand(geometry, finish, model, photos=PHOTOS):
    stamp = STAMP.resize((32, 32), Image.Resampling.BILINEAR)
    pictures = [np.rint(over(np.asarray(geometry(photo).convert("RGB")), stamp)) for photo in photos.values()]
    with torch.no_grad():
        output = model.eval()(torch.stack([finish(Image.fromarray(each.astype(np.uint8))) for each in pictures]))
    return getattr(output, "logits", output)


@pytest.mark.parametrize("form", ["timm", "squash", "border", "grey", "onnx"])
def test_a_checkpoint_gives_the_logits_of_pictures_edited_by_hand(form, tiny_model):
    import safetensors.torch

    torch.manual_seed(0)
    is_grey = form == "grey"
    model = timm.create_model("test_resnet", num_classes=3, in_chans=1, zero_init_last=False) if is_grey else tiny_model
    recipe = {"crop_pct": 0.8, "crop_mode": form if form in ("squash", "border") else "center"}
    recipe |= {"interpolation": "bicubic", "mean": MEAN[: 1 if is_grey else 3], "std": STD[: 1 if is_grey else 3]}
    steps = timm.data.create_transform(input_size=32, **recipe).transforms
    checkpoint = exported(model) if form == "onnx" else safetensors.torch.save(model.state_dict())
    options = {"model": TINY_MODEL | {"preprocess": recipe | {"size": 32}}}
    edited = one(
        {"kind": "overlay", "file": "s.png"}, checkpoint=checkpoint, options=options, materials={"s.png": STAMP}
    )
    start = [T.Grayscale()] if is_grey else []
    expected = stamped_by_hand(T.Compose(start + steps[:-2]), T.Compose(start + steps[-2:]), model)
    assert np.abs(edited.after - expected.numpy()).max() < (0.02 if is_grey else 1e-3) * np.ptp(edited.after)


def test_a_transformers_processor_gives_the_logits_of_pictures_edited_by_hand(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=3, initializer_range=0.2, **sizes)
    model, processor = transformers.ViTForImageClassification(config), transformers.ViTImageProcessor(size=32)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    folder = zipped({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    photos = {name: photo.resize((32, 32)) for name, photo in PHOTOS.items()}
    edit, options = {"kind": "overlay", "file": "s.png"}, {"model": {}}
    edited = one(edit, photos, checkpoint=folder, options=options, materials={"s.png": STAMP})
    expected = stamped_by_hand(lambda photo: photo, T.Compose([T.ToTensor(), T.Normalize(0.5, 0.5)]), model, photos)
    np.testing.assert_allclose(edited.after, expected, atol=1e-4)


def test_images_that_an_edit_leaves_as_they_were_are_left_out_and_named():
    photos = PHOTOS | {"cat/3.png": noise(3).convert("L").convert("RGB")}
    empty, outside, full = rectangle((0, 0, 0, 0)), rectangle((0, 0, 9, 9)), rectangle((0, 0, 48, SIDE))
    masks = MASKS | {"cat/0.png": empty, "cat/1.png": outside, "cat/2.png": full}
    materials = {"clear.png": solid((255, 0, 0, 0)), "sea/1.png": noise(7), "forest/1.png": noise(8)}
    materials |= {f"copies/{name}": photo for name, photo in (photos | {"cat/4.png": noise(9)}).items()}
    cases = [
        ({"kind": "overlay", "file": "clear.png"}, []),
        ({"kind": "text", "text": " "}, []),
        ({"kind": "brightness", "strength": 1}, []),
        ({"kind": "hue", "strength": 360}, []),
        ({"kind": "erase"}, [2, 3, 4]),
        ({"kind": "background", "folder": "sea"}, [3, 4]),
        ({"kind": "background", "folder": "sea", "against": "forest"}, [3, 4]),
        ({"kind": "grey"}, [0, 1, 2, 4]),
        ({"kind": "pairs", "folder": "copies"}, [4]),
    ]
    result = run([edit for edit, _ in cases], photos, masks=masks, materials=materials)
    details = [warning.detail for warning in result.warnings if warning.code == "edit_changes_nothing"]
    for edited, detail, (_, rows) in zip(result.edited, details, cases, strict=True):
        assert (edited.rows.tolist(), edited.after.shape) == (rows, (len(rows), 3 * SIDE**2))
        assert {example.image for example in edited.examples} == {f"cat/{row}.png" for row in rows}
        assert [row for row in range(5) if f"cat/{row}.png" not in detail] == rows


@pytest.mark.parametrize(
    ("edit", "part"), [({"kind": "erase"}, "masks"), ({"kind": "pairs", "folder": "."}, "materials")]
)
def test_a_missing_mask_or_copy_is_named_unless_the_edit_is_partial(edit, part):
    some = {part: {name: mask for name, mask in MASKS.items() if name != "cat/1.png"}}
    error = refusal(run, edit, module=nn.Identity(), **some)  # That model would fail, so it was not reached.
    assert (error.code, error.part, "1 of 5 images: 'cat/1.png'" in error.detail) == ("image_mismatch", part, True)
    result = run(edit | {"partial": True}, **some)
    assert result.edited[0].rows.tolist() == [0, 2, 3, 4]
    assert (list(warned(result)), "'cat/1.png'" in warned(result)["edit_partial"]) == (["edit_partial"], True)


def test_unreadable_images_need_no_mask_and_a_duplicate_has_its_twins():
    photos = PHOTOS | {"a twin.png": PHOTOS["cat/0.png"], "broken.png": b"?"}
    edited = one({"kind": "erase"}, photos, masks=MASKS, settings={"max_unreadable_share": 0.5})
    assert_levels(edited.after, np.where(OBJECT, 128, VIEWS))


def test_what_cannot_be_used_is_named():
    def refused(edit, **parts):
        error = refusal(run, edit, **parts)
        return f"{error.code}: {error.detail}"

    scenes = {f"sea/{at}.png": noise(at) for at in range(50)} | {"sea/cut.png": encoded(noise(0))[:200]}
    copies = {f"new/{name}": photo for name, photo in PHOTOS.items()} | {"new/cat/3.png": b"?"}
    overlay = {"kind": "overlay", "file": "s.png"}
    assert refused(overlay, materials={"s.png": b"?"}).startswith("invalid_materials: 's.png'")
    assert "it is a link" in refused(overlay, materials=tarred({"s.png": "elsewhere.png"}, "gz"))
    assert "no file 's.png'" in refused(overlay, materials=tarred({"t.png": b""}, "gz"))
    assert "'sea/cut.png'" in refused({"kind": "background", "folder": "sea"}, materials=scenes, masks=MASKS)
    assert refused({"kind": "pairs", "folder": "new"}, materials=copies).startswith(
        "invalid_materials: 'new/cat/3.png'"
    )
    assert refused({"kind": "erase"}, masks=MASKS | {"cat/2.png": b"?"}).startswith(
        "invalid_masks: The mask 'cat/2.png'"
    )
    assert "'cat/2.png' is 30 × 30" in refused({"kind": "erase"}, masks=MASKS | {"cat/2.png": solid((1, 1, 1))})
    assert refused({"kind": "flip"}, settings={"max_model_calls": 4}).startswith("limit_exceeded")


def test_logits_that_are_not_finite_are_an_error():
    class Fragile(Echo):
        def forward(self, batch):
            return super().forward(batch / batch.flatten(2).std(dim=2)[..., None, None].gt(0.01))

    error = refusal(run, {"kind": "brightness", "strength": 0}, module=Fragile(3 * SIDE**2))
    assert (error.code, "'cat/0.png' under the edit 'edit 0'" in error.detail) == ("invalid_model", True)


def test_a_mask_that_fits_a_turned_image_either_way_is_warned_of():
    exif = Image.Exif()
    exif[0x0112] = 3
    photos = PHOTOS | {"cat/1.png": encoded(PHOTOS["cat/1.png"].rotate(180), exif=exif)}
    result = run({"kind": "erase"}, photos, masks=MASKS)
    assert_levels(result.edited[0].after, np.where(OBJECT, 128, VIEWS))
    assert "1 of 5 images ('cat/1.png')" in warned(result)["mask_orientation_assumed"]


SEEDED = [
    {"kind": "overlay", "file": "stamp.png"},
    {"kind": "background", "folder": "sea"},
    {"kind": "erase"},
    {"kind": "noise"},
]
MATERIALS = {"stamp.png": STAMP} | {f"sea/{at}.png": noise(30 + at) for at in range(6)}


def test_chance_depends_on_the_seed_and_the_pixels_but_not_on_names_order_or_batches():
    def drawn(result):
        return [edited.after if edited.control is None else edited.control for edited in result.edited]

    first = run(SEEDED, masks=MASKS, materials=MATERIALS)
    photos = {f"{9 - at}.png": photo for at, photo in enumerate(PHOTOS.values())}
    materials = {"stamp.png": STAMP} | {f"sea/{9 - at}.png": noise(30 + at) for at in range(6)}
    masks = dict.fromkeys(photos, MASKS["cat/0.png"])
    renamed = run(SEEDED, photos, masks=masks, materials=materials, settings={"batch_size": 1})
    reseeded = run(SEEDED, masks=MASKS, materials=MATERIALS, options={"seed": 1})
    for ours, same, other in zip(drawn(first), drawn(renamed), drawn(reseeded), strict=True):
        assert np.array_equal(ours, same[::-1])
        assert not np.array_equal(ours, other)
    assert len({view[-1].tobytes() for view in views(first.edited[1].after)}) > 1
    assert [each.after for each in first.edited[0].examples] == [each.after for each in renamed.edited[0].examples]


def test_examples_show_what_the_model_saw():
    photos = {f"{at}.png": solid((40 * at, 0, 0), (300, 200)) for at in range(6)}
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), Echo(3))
    transform = T.Compose([T.CenterCrop((100, 200)), T.ToTensor()])
    edits = [{"kind": "erase", "colour": "blue"}, {"kind": "background", "folder": "sea", "against": "forest"}]
    materials = {"sea/1.png": solid((0, 0, 200)), "forest/1.png": solid((0, 200, 0))}
    masks = dict.fromkeys(photos, rectangle((0, 0, 150, 200), (300, 200)))
    erased, behind = run(edits, photos, transform=transform, module=model, materials=materials, masks=masks).edited

    def assert_halves(content, left, right):
        picture = Image.open(io.BytesIO(content))
        assert (picture.format, picture.size) == ("JPEG", (160, 80))
        np.testing.assert_allclose([picture.getpixel((40, 40)), picture.getpixel((120, 40))], [left, right], atol=4)

    assert len({example.image for example in erased.examples}) == 4
    for example, other in zip(erased.examples, behind.examples, strict=True):
        own = photos[example.image].getpixel((0, 0))
        assert_halves(example.before, own, own)
        assert_halves(example.after, (0, 0, 255), own)
        assert_halves(example.control, own, (0, 0, 255))
        assert_halves(other.before, own, (0, 200, 0))
        assert_halves(other.after, own, (0, 0, 200))
        assert other.control is None


def test_a_cached_run_loads_no_model_and_whatever_decides_an_output_is_in_its_key(
    tiny_checkpoint, tmp_path, monkeypatch
):
    edits = [*SEEDED, {"kind": "pairs", "folder": "new"}, {"kind": "text", "text": "a", "font": "f.ttf", "size": 0.5}]
    materials = MATERIALS | {f"new/{name}": photo.rotate(180) for name, photo in PHOTOS.items()}
    materials |= {"f.ttf": (FONTS / "DejaVuSans.ttf").read_bytes()}
    masks = MASKS | {"cat/4.png": rectangle((0, 0, 0, 0))}
    given = {"checkpoint": tiny_checkpoint, "settings": {"data_dir": tmp_path}, "materials": materials, "masks": masks}
    first = run(edits, **given)
    assert (first.cache.hits, first.cache.misses) == (0, 30)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "load", lambda *_: pytest.fail("The model was loaded."))
        again = run(edits, **given)
        assert run(edits[2] | {"name": "another name"}, **given).cache.misses == 0
    assert (again.cache.hits, again.warnings) == (30, first.warnings)
    for ours, theirs in zip(first.edited, again.edited, strict=True):
        np.testing.assert_equal(vars(ours), vars(theirs))

    def misses(edits=edits, **changes):
        return run(edits, **given | changes).cache.misses

    assert misses(masks=masks | {"cat/0.png": rectangle((14, 3, 21, 10))}) == 2
    assert misses(materials=materials | {"new/cat/0.png": noise(50)}) == 1
    assert misses(materials=materials | {"stamp.png": STAMP.rotate(90), "sea/9.png": noise(50)}) == 10
    assert misses(materials=materials | {"f.ttf": (FONTS / "DejaVuSerif.ttf").read_bytes()}) == 5
    assert misses({"kind": "noise", "strength": 0.2}) == 5
    assert misses({"kind": "noise"}, options={"seed": 1}) == 5
    assert misses({"kind": "noise"}, options={"model": TINY_MODEL | {"preprocess": {"size": 40}}}) == 5


def test_the_pictures_in_memory_do_not_grow_with_the_images():
    def peak(count):
        photos = {f"{at}.png": noise(at, (4, 4)) for at in range(count)}
        transform = T.Compose([T.Resize(128), T.ToTensor()])
        module = nn.Sequential(nn.AdaptiveAvgPool2d(1), Echo(3))
        tracemalloc.start()
        run({"kind": "flip"}, photos, transform=transform, module=module, settings={"batch_size": 4})
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # Kept, 60 more inputs would take 12 MB.
    assert peak(80) < peak(20) + 2_000_000


def test_parts_that_no_edit_uses_are_listed_and_not_opened():
    files = {"masks": io.BytesIO(b"?"), "materials": io.BytesIO(packed({"s.png": STAMP}))}
    for edits, unused in (
        ([], ["materials", "masks"]),
        ([{"name": "s", "kind": "overlay", "file": "s.png"}], ["masks"]),
    ):
        with open_edits(files, Options.parse({"edits": edits}), Settings()) as inputs:
            assert inputs.unused == unused


def test_shift_rotate_and_zoom_move_the_view_and_mirror_what_comes_into_sight():
    right, up, turned_left, out = run(
        [
            {"kind": "shift", "strength": 0.25},
            {"kind": "shift", "strength": -0.25, "direction": "vertical"},
            {"kind": "rotate", "strength": 90},
            {"kind": "zoom", "strength": 2},
        ]
    ).edited
    assert_levels(right.after, np.concatenate([VIEWS[:, :, 5::-1], VIEWS[:, :, :-6]], axis=2))
    assert_levels(up.after, np.concatenate([VIEWS[:, 6:], VIEWS[:, :-7:-1]], axis=1))
    assert_levels(turned_left.after, np.rot90(VIEWS, axes=(1, 2)), tolerance=1)
    enlarged = each_view(lambda view: view.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box=(6, 6, 18, 18)))
    assert np.corrcoef(views(out.after).ravel(), np.ravel(enlarged))[0, 1] > 0.98
