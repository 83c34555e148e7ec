"""The preprocessing that `uace.export` records gives the tensors of the user's own transform."""

import hashlib

import cv2
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from torchvision import transforms
from torchvision.transforms import v2

from tests.support.samples import refusal
from tests.support.transforms import albumentations, blotches, with_albumentations
from uace.contract.model import ModelUsed
from uace.networks.classifiers.classifier import Classifier
from uace.networks.classifiers.export_record import patterns
from uace.networks.classifiers.transform_reading import read_transform

pytestmark = pytest.mark.filterwarnings("ignore")

PICTURES = [blotches(size, seed) for seed, size in enumerate([(90, 60), (60, 90), (64, 64)])]
UNSEEN = [blotches(size, 9) for size in np.random.default_rng(0).integers(40, 300, (12, 2)).tolist()]
NORMALISE = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
END = [transforms.ToTensor(), NORMALISE]
SQUASH = transforms.Resize((32, 32))
CLIP = transformers.CLIPImageProcessor(size={"shortest_edge": 36}, crop_size=32)


def caffe(image):
    pixels = cv2.resize(np.asarray(image)[..., ::-1], (40, 24), interpolation=cv2.INTER_NEAREST)
    return torch.tensor(pixels - [103.939, 116.779, 123.68]).permute(2, 0, 1)


TRANSFORMS = {
    "torchvision's weights": torchvision.models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
    "timm with a border": timm.data.create_transform(48, crop_mode="border", crop_pct=0.9, interpolation="bicubic"),
    "resized as a tensor": v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Resize(40), v2.CenterCrop(32)]
    ),
    "tensor without antialiasing": transforms.Compose([*END, transforms.Resize((24, 40), antialias=False)]),
    "squashed and cropped": transforms.Compose([transforms.Resize((45, 45)), transforms.CenterCrop(32), *END]),
    "bytes": transforms.Compose([SQUASH, transforms.PILToTensor()]),
    "one channel": transforms.Compose([SQUASH, transforms.Grayscale(), transforms.ToTensor()]),
    "grey in three channels": transforms.Compose([transforms.Grayscale(3), SQUASH, *END]),
    "albumentations": with_albumentations(
        albumentations.SmallestMaxSize(37), albumentations.CenterCrop(32, 32), albumentations.Normalize()
    ),
    "transformers": lambda image: CLIP(image, return_tensors="pt")["pixel_values"][0],
    "caffe": caffe,
}


def classifier_with(recipe):
    return Classifier(None, ModelUsed(architecture="", weights_key=None, preprocess=recipe), None, [])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_the_recorded_preprocessing_gives_the_same_tensors_for_other_images(name):
    recipe = read_transform(TRANSFORMS[name], "RGB", PICTURES)
    one_level = recipe.pixel_range / 255 / min(recipe.std)
    for picture in UNSEEN:
        errors = classifier_with(recipe).prepare(picture) - TRANSFORMS[name](picture)
        assert errors.abs().mean() <= 0.5 * one_level
        assert errors.abs().max() <= 8 * one_level  # Libraries clip a bicubic's overshoot at different steps.


def test_the_usual_transform_is_recorded_with_the_usual_numbers():
    transform = transforms.Compose([transforms.Resize(64), transforms.CenterCrop(56), *END])
    assert read_transform(transform, "RGB", PICTURES).model_dump() == {
        "size": (56, 56),
        "crop_pct": pytest.approx(0.875, abs=1e-5),
        "crop_mode": "center",
        "interpolation": "bilinear",
        "mean": NORMALISE.mean,
        "std": NORMALISE.std,
    }


def test_a_transform_that_does_not_resize_suits_images_of_one_size():
    transform = transforms.Compose(END)
    recipe = read_transform(transform, "RGB", PICTURES[:1])
    torch.testing.assert_close(classifier_with(recipe).prepare(PICTURES[0]), transform(PICTURES[0]))
    assert refusal(read_transform, transform, "RGB", PICTURES).code == "invalid_model"


def blank_the_corner(pixels):
    pixels[:, :2, :2] = 0
    return pixels


def standardise(pixels):
    return (pixels - pixels.mean()) / pixels.std()


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([SQUASH, transforms.RandomEqualize(p=1), *END], ["RandomEqualize"]),
        ([SQUASH, transforms.RandomHorizontalFlip(), *END], ["RandomHorizontalFlip"]),
        ([transforms.CenterCrop(50), SQUASH, *END], ["CenterCrop"]),
        ([transforms.Pad(4), SQUASH, transforms.ToTensor(), standardise], ["Pad", "standardise"]),
        ([SQUASH, transforms.Compose([*END, transforms.Lambda(blank_the_corner)])], ["blank_the_corner"]),
        ([SQUASH, *END, torch.flatten], ["flatten"]),
    ],
)
def test_the_step_that_cannot_be_repeated_is_named(steps, named):
    error = refusal(read_transform, transforms.Compose(steps), "RGB", PICTURES)
    assert error.code == "invalid_model"
    assert all(name in error.detail for name in named)
    assert not any(innocent in error.detail for innocent in ("Resize(", "ToTensor(", "Normalize("))


def test_the_patterns_of_files_that_were_exported_earlier_are_kept():
    pixels = b"".join(picture.tobytes() for picture in patterns())
    assert hashlib.sha256(pixels).hexdigest()[:16] == "921a3f83422bde8c"
