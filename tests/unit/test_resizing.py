"""Resizing and cropping, against timm, OpenCV, Albumentations and transformers."""

import cv2
import numpy as np
import pandas
import pytest
import timm
import torch
import transformers
from torch import nn

from tests.support.classifiers import exported, load
from tests.support.samples import encoded, refusal, run, zipped
from tests.support.transforms import albumentations, blotches, noise, with_albumentations
from uace import Options
from uace.contract.model import Preprocessing
from uace.networks.classifiers.resizing import resize_and_crop

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = [(40, 40), *np.random.default_rng(0).integers(15, 140, (25, 2)).tolist()]
PLAIN = {"size": (32, 32), "crop_pct": 1, "crop_mode": "squash", "mean": [0] * 3, "std": [1] * 3}
OPENCV = {
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "nearest": cv2.INTER_NEAREST,
    "area": cv2.INTER_AREA,
}


def ours(picture, **changes):
    return np.asarray(resize_and_crop(picture, Preprocessing(**PLAIN | changes))).astype(int)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(32, 32), (25, 38)])
@pytest.mark.parametrize("crop_pct", [1, 0.875, 0.9, 1.15])
def test_the_default_is_timms_to_the_pixel(crop_mode, size, crop_pct):
    recipe = {"crop_mode": crop_mode, "crop_pct": crop_pct, "interpolation": "bicubic", "mean": [0.2, 0.5, 0.7]}
    theirs = timm.data.create_transform(input_size=(3, *size), normalize=False, **recipe)
    for picture in map(noise, SIZES):
        np.testing.assert_array_equal(ours(picture, size=size, **recipe), theirs(picture).permute(1, 2, 0))


@pytest.mark.parametrize("interpolation", OPENCV)
def test_without_antialiasing_it_is_opencvs_within_one_level(interpolation):
    for width, height in SIZES:
        if interpolation == "area" and (width < 38) != (height < 25):
            continue  # OpenCV gives up averaging if one side grows while the other shrinks.
        picture = noise((width, height))
        theirs = cv2.resize(np.asarray(picture), (38, 25), interpolation=OPENCV[interpolation])
        assert np.abs(ours(picture, size=(25, 38), interpolation=interpolation, antialias=False) - theirs).max() <= 1


def test_each_rounding_is_its_librarys():
    recipe = {"crop_mode": "center", "crop_pct": 0.86, "interpolation": "bilinear"}
    augment = with_albumentations(albumentations.SmallestMaxSize(37), albumentations.CenterCrop(32, 32))
    processor = transformers.CLIPImageProcessor(
        size={"shortest_edge": 37}, crop_size=32, resample=2, do_rescale=False, do_normalize=False
    )
    for picture in map(noise, SIZES):
        found = ours(picture, **recipe, antialias=False, rounding="albumentations")
        assert np.abs(found - augment(picture).permute(1, 2, 0).numpy()).max() <= 1
        theirs = processor(picture, return_tensors="pt")["pixel_values"][0].permute(1, 2, 0).numpy()
        assert np.abs(ours(picture, **recipe, rounding="transformers") - theirs).max() <= 1


def test_expected_finds_albumentations_resizing():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 4), nn.Tanh(), nn.Flatten(), nn.Linear(256, 3)).eval()
    steps = [albumentations.SmallestMaxSize(36), albumentations.CenterCrop(32, 32), albumentations.Normalize()]
    pictures = {f"{at}.png": blotches(size, at) for at, size in enumerate(SIZES[:10])}
    batch = torch.stack([with_albumentations(*steps)(picture) for picture in pictures.values()])
    logits = model(batch).detach().numpy()
    results = run(
        {"edits": [{"name": "flip", "kind": "flip"}]},
        model=exported(model),
        dataset=zipped({name: encoded(picture) for name, picture in pictures.items()}),
        expected=pandas.DataFrame(logits, pandas.Index(pictures, name="image")).to_csv().encode(),
    )
    found = results.provenance.model.preprocess
    assert (found.interpolation, found.antialias, found.rounding) == ("bilinear", False, "albumentations")
    assert np.sort(results.measurements["logit", 0]) == pytest.approx(np.sort(logits[:, 0]), abs=0.01)


def test_grey_fills_three_channels_and_keeps_the_order_of_the_means(tiny_checkpoint):
    picture = noise((32, 32))
    plain = load(tiny_checkpoint, preprocess={"size": 32, "crop_pct": 1})
    grey = load(tiny_checkpoint, preprocess={"size": 32, "crop_pct": 1, "channel_order": "grey"})
    torch.testing.assert_close(grey.prepare(picture), plain.prepare(picture.convert("L").convert("RGB")))


def test_opencvs_lanczos_is_refused():
    stated = {"interpolation": "lanczos", "antialias": False}
    assert refusal(Options.parse, {"model": {"preprocess": stated}}).code == "invalid_options"
