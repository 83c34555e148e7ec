"""Archives and the pictures in them."""

import io
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets.folder import pil_loader

from tests.support.samples import encoded, refusal, tarred, zipped
from uace import UaceError
from uace.inputs.archive import open_archive
from uace.networks.images.decoding import decode, read_bytes
from uace.networks.images.unreadable import Unreadable
from uace.settings import Settings

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
COLOUR, GREY = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 0])
FILES = {f"set/{at}.png": encoded(COLOUR) for at in range(3)}


def decoded(content, **settings):
    return np.asarray(decode(content, Settings(**settings)))


def names(content, **settings):
    with open_archive(io.BytesIO(content), Settings(**settings)) as archive:
        return [member.name for member in archive.images]


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(COLOUR.rotate(90, expand=True), exif=exif)


@pytest.mark.parametrize(
    "content",
    [
        encoded(COLOUR, "BMP"),
        encoded(COLOUR, "TIFF"),
        encoded(COLOUR, "WEBP", lossless=True),
        encoded(COLOUR.convert("RGBA")),
        encoded(COLOUR.convert("CMYK"), "TIFF"),
        encoded(COLOUR.convert("P", palette=Image.Palette.ADAPTIVE)),
        rotated(),
        encoded(COLOUR, exif=b"Exif\0\0nonsense"),
    ],
    ids=["bmp", "tiff", "webp", "rgba", "cmyk", "palette", "exif", "bad exif"],
)
def test_colour_images_decode_alike(content):
    np.testing.assert_array_equal(decoded(content), PIXELS)


@pytest.mark.parametrize(
    "content",
    [
        encoded(GREY),
        encoded(GREY.convert("LA")),
        encoded(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257)),
        encoded(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), "TIFF"),
        encoded(Image.fromarray(PIXELS[..., 0] / np.float32(255)), "TIFF"),
    ],
    ids=["grey", "alpha", "16-bit png", "16-bit tiff", "float"],
)
def test_grey_images_decode_alike(content):
    np.testing.assert_array_equal(decoded(content), PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG"), ("P", "GIF"), ("RGBA", "WEBP")]
)
def test_alpha_is_dropped_as_torchvisions_loader_does(mode, kind, tmp_path):
    image = COLOUR.convert(mode)
    if mode == "P":
        image.info["transparency"] = image.getpixel((0, 0))
    else:
        image.putalpha(GREY.point(lambda level: 255 * (level > 128)))
    (tmp_path / "image").write_bytes(content := encoded(image, kind))
    np.testing.assert_array_equal(decoded(content), pil_loader(tmp_path / "image"))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (encoded(COLOUR, "JPEG")[:-80], "damaged"),
        (encoded(COLOUR, "EPS"), "supported format"),
        (encoded(Image.new("1", (2000, 2000))), "UACE_MAX_PIXELS"),
        (encoded(Image.new("1", (1, 5000))), "too long and thin"),
        (encoded(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 16)), "12-bit"),
        (encoded(Image.fromarray(np.full((4, 4), 900, np.float32)), "TIFF"), "not within 0 to 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_images_say_why(content, says):
    with pytest.raises(Unreadable, match=says):
        decoded(content, max_pixels=10**6)


def test_names_from_a_zip_without_the_utf8_flag():
    content = zipped({"cafXX.png": b"", "b.png": b""}).replace(b"cafXX", "café".encode())
    assert names(content) == ["b.png", "café.png"]


def test_a_dot_folder_hides_its_files_unless_it_holds_everything():
    assert names(zipped({".cache/a.png": b"", ".cache/.old/b.png": b"", "__MACOSX/._a.png": b""})) == [".cache/a.png"]


def twice():
    buffer = io.BytesIO(zipped(FILES))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("./set/1.png", b"")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (encoded(COLOUR), "not a complete zip or tar"),
        (zipped(FILES)[:-30], "damaged or incomplete"),
        (tarred(FILES, "gz")[:-30], "damaged or incomplete"),
        (tarred(FILES)[:3072], "end marker"),
        (zipped({"inner.zip": b""}), "no images, only 'inner.zip'"),
        (twice(), "more than once"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives_name_the_cause(content, says):
    error = refusal(names, content)
    assert (error.code, error.part) == ("invalid_dataset", "dataset")
    assert says in error.detail


@given(st.sampled_from([zipped(FILES), tarred(FILES), tarred(FILES, "gz")]), st.data())
def test_a_damaged_archive_never_crashes_or_yields_other_pixels(content, data):
    damaged = bytearray(content)
    damaged[data.draw(st.integers(0, min(len(content), 4000) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(UaceError), open_archive(io.BytesIO(damaged), Settings()) as archive:
        for member in archive.images:
            with suppress(Unreadable):
                np.testing.assert_array_equal(decode(read_bytes(member), Settings()), PIXELS)
