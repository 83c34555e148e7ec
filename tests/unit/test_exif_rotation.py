"""A model that was trained on stored pixels, as `PIL.Image.open` gives them, whatever EXIF says."""

import io

import numpy as np
import pandas
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn
from torchvision import transforms

from tests.support.classifiers import exported
from tests.support.samples import encoded, refusal, run, zipped
from tests.support.transforms import blotches
from uace.networks.images.decoding import as_stored, decode
from uace.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore")

STATED = {"size": 32, "crop_pct": 1, "crop_mode": "squash", "interpolation": "bilinear", "mean": [0], "std": [1]}
TRANSFORM = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])


def with_orientation(picture, orientation, kind="PNG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(picture, kind, exif=exif)


def opened(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.Tanh(), nn.Flatten(), nn.Linear(256, 3)).eval()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_stored_pixels_are_those_that_pillow_opens(kind, orientation):
    content = with_orientation(blotches((50, 30), 0), orientation, kind)
    np.testing.assert_array_equal(as_stored(decode(content, Settings())), opened(content))


@pytest.mark.parametrize("crop_mode", ["squash", "border"])
def test_a_job_equals_one_on_files_without_exif_even_with_masks_and_a_warm_cache(model, crop_mode, tmp_path):
    stored = {f"{at}.png": blotches((60, 40), at) for at in range(8)}
    mask = Image.new("L", (60, 40))
    mask.paste(255, (5, 5, 25, 20))
    turned = {name: with_orientation(picture, 6) for name, picture in stored.items()}
    upright = {name: encoded(ImageOps.exif_transpose(opened(content))) for name, content in turned.items()}
    upright_mask = mask.transpose(Image.Transpose.ROTATE_270)
    options = {
        "model": {"preprocess": STATED | {"crop_mode": crop_mode, "exif_rotation": False}},
        "edits": [{"name": "plain", "kind": "background", "colour": "#808080"}],
    }

    def numbers(files, mask):
        masks = zipped(dict.fromkeys(files, encoded(mask)))
        found = run(options, {"data_dir": tmp_path}, model=exported(model), dataset=zipped(files), masks=masks)
        return np.array([found.measurements[column, 0] for column in ("logit", "edit_change")])

    plain = numbers({name: encoded(picture) for name, picture in stored.items()}, mask)
    assert np.abs(numbers(upright, upright_mask) - plain).max() > 0.01
    assert numbers(turned, upright_mask) == pytest.approx(plain, abs=1e-5)


def test_expected_finds_that_rotation_is_off_or_asks_for_a_rotated_image(model):
    files = {f"{at:02}.jpg": with_orientation(blotches((60, 40), at), 8 if at == 17 else 1, "JPEG") for at in range(30)}
    logits = model(torch.stack([TRANSFORM(opened(content)) for content in files.values()])).detach().numpy()
    table = pandas.DataFrame(logits, pandas.Index(files, name="image"))
    given = {"model": exported(model), "dataset": zipped(files)}
    options = {"edits": [{"name": "flip", "kind": "flip"}]}
    results = run(options | {"model": {"preprocess": STATED}}, expected=table.to_csv().encode(), **given)
    assert results.provenance.model.preprocess.exif_rotation is False
    assert np.sort(results.measurements["logit", 0]) == pytest.approx(np.sort(logits[:, 0]), abs=1e-4)
    error = refusal(run, options, expected=table[:10].to_csv().encode(), **given)
    assert (error.code, "'17.jpg'" in error.detail) == ("preprocessing_ambiguous", True)
