"""An audit decodes each large image once, and gets the numbers that decoding it for every pass would give."""

import io
from collections import Counter

import numpy as np
import pytest
import transformers
from PIL import Image, JpegImagePlugin
from torchvision import transforms

from tests.support.audits import FACETS
from tests.support.samples import TINY_MODEL, run, zipped
from uace.demo import scenes
from uace.edits.views import ViewConverter
from uace.inputs.archive import Member
from uace.limits import Limits
from uace.networks.images import kept_inputs
from uace.networks.images.decoding import small_picture_of

SIZE = (880, 720)


def photograph(picture, orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    packed = io.BytesIO()
    picture.resize(SIZE).save(packed, "JPEG", exif=exif)
    return packed.getvalue()


@pytest.fixture
def full_decodings(monkeypatch):
    """Count, for each large JPEG file, how often it is decoded at its full size."""
    counts = Counter()
    load = JpegImagePlugin.JpegImageFile.load

    def counted(image):
        if image.tile and image.size == SIZE:
            counts[hash(image.fp.getvalue())] += 1
        return load(image)

    monkeypatch.setattr(JpegImagePlugin.JpegImageFile, "load", counted)
    return counts


@pytest.mark.parametrize("exif_rotation", [True, False])
def test_an_audit_decodes_each_once(tmp_path, monkeypatch, tiny_checkpoint, scene_files, full_decodings, exif_rotation):
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=224)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "dino")
    monkeypatch.setattr("uace.pipelines.explanation.subjects.LEAST_IN_ONE_PIECE", 0)
    files = {
        name.replace(".png", ".jpg"): photograph(Image.open(io.BytesIO(file)), 6 if at % 2 else 1)
        for at, (name, file) in enumerate(list(scene_files.items())[:20])
    }
    preprocess = TINY_MODEL["preprocess"] | {"exif_rotation": exif_rotation}
    model = TINY_MODEL | {"class_names": scenes.SHAPES, "preprocess": preprocess}
    options = {"model": model, "encoder": "demo", "facets": FACETS}

    def audit():
        full_decodings.clear()
        return run(options, {"mask_model": str(tmp_path / "dino")}, model=tiny_checkpoint, dataset=zipped(files))

    kept = audit()
    assert "background swapped" in [edit.name for edit in kept.summary.edits]
    assert list(full_decodings.values()) == [1] * 20

    monkeypatch.setattr(kept_inputs, "_MOST_BYTES", 500_000)
    partly_kept = audit()
    assert min(full_decodings.values()) == 1 < max(full_decodings.values())
    assert kept.measurements.keys() == partly_kept.measurements.keys()
    for key, column in kept.measurements.items():
        assert column.tobytes() == partly_kept.measurements[key].tobytes(), key


def test_a_thumbnail_is_upright_and_close_to_one_from_the_full_image(full_decodings):
    content = photograph(Image.linear_gradient("L").convert("RGB"), orientation=6)
    small = small_picture_of(Member("a.jpg", len(content), lambda: io.BytesIO(content)), 88, Limits())
    assert not full_decodings
    expected = Image.open(io.BytesIO(content)).transpose(Image.Transpose.ROTATE_270).resize((72, 88))
    np.testing.assert_allclose(np.asarray(small, float), np.asarray(expected, float), atol=3)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([transforms.Resize(64), transforms.CenterCrop(50)], (133, 100)),
        ([transforms.CenterCrop(300), transforms.Resize(50)], (1200, 900)),
    ],
)
def test_a_mask_is_drawn_smaller_only_if_the_preprocessing_does_not_count_pixels(steps, expected):
    transform = transforms.Compose([*steps, transforms.ToTensor()])
    assert ViewConverter(lambda picture: transform(picture).numpy(), (320, 240)).smaller_size((1200, 900)) == expected
