"""DICOM's lookup tables, padding and compression. The expected pixels follow the standard's formulas."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import pixels

from tests.support.scans import dicom
from uace.networks.images.decoding import decode
from uace.networks.images.unreadable import Unreadable
from uace.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore")

STORED = np.random.default_rng(0).integers(1200, size=(12, 20)).astype(np.uint16)
CURVE = np.linspace(0, 1, 1024) ** 0.5
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def shown(content):
    return np.asarray(decode(content, Settings())).astype(int)


@pytest.mark.parametrize(
    ("declared", "held", "form"),
    [(8, 8, "US"), (8, 8, "<u2"), (8, 8, "u1"), (16, 12, "<u2"), (16, 16, "<u2"), (12, 12, "US"), (11, 11, "US")],
)
def test_a_voi_table_reaches_white_however_its_entries_are_stored(declared, held, form):
    entries = np.rint(CURVE * (2**held - 1)).astype(int)
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [1024, 100, declared])
    table.add_new("LUTData", *(("US", entries.tolist()) if form == "US" else ("OW", entries.astype(form).tobytes())))
    expected = np.interp(STORED, np.arange(100, 1124), CURVE) * 255
    assert np.abs(shown(dicom(STORED, VOILUTSequence=[table]))[..., 0] - expected).max() < 1


@pytest.mark.parametrize(("declared", "scale", "form"), [(8, 1, "<u2"), (16, 1, "<u2"), (8, 1, "u1"), (16, 257, "<u2")])
def test_a_palette_gives_its_colours_however_its_entries_are_stored(declared, scale, form):
    colours = np.random.default_rng(1).integers(256, size=(1200, 3))
    scan = dicom(STORED, "PALETTE COLOR", palette=(colours * scale).astype(form), palette_bits=declared)
    assert np.array_equal(shown(scan), colours[STORED])


def test_a_real_palette_is_as_pydicom_shows_it():
    scan = pydicom.dcmread(SAMPLES / "examples_palette.dcm")
    expected = pixels.apply_color_lut(scan.pixel_array, scan) / 257
    assert np.abs(shown((SAMPLES / "examples_palette.dcm").read_bytes()) - expected).max() <= 0.5


@pytest.mark.parametrize(
    ("fill", "tags"),
    [
        (-2000, {"PixelPaddingValue": -2000}),
        (30000, {"PixelPaddingValue": 30000}),
        (-2500, {"PixelPaddingValue": -3000, "PixelPaddingRangeLimit": -2000}),
    ],
)
def test_padding_is_black_and_no_part_of_the_automatic_window(fill, tags):
    padded = np.pad(STORED.astype(np.int16), 2, constant_values=fill)
    found = shown(dicom(padded, RescaleSlope=1, RescaleIntercept=-1024, **tags))
    assert np.array_equal(found, np.pad(shown(dicom(STORED)), [(2, 2), (2, 2), (0, 0)]))


@pytest.mark.parametrize("name", ["SC_rgb_jpeg_gdcm.dcm", "MR_small_jpeg_ls_lossless.dcm", "JPGExtended.dcm"])
def test_compression_is_decoded_or_its_missing_decoder_is_named(name):
    scan, content = pydicom.dcmread(SAMPLES / name), (SAMPLES / name).read_bytes()
    syntax = scan.file_meta.TransferSyntaxUID
    if "pylibjpeg" in pixels.get_decoder(syntax).available_plugins:
        assert np.corrcoef(shown(content)[..., 0].ravel(), np.atleast_3d(scan.pixel_array)[..., 0].ravel())[0, 1] > 0.9
    else:
        with pytest.raises(Unreadable, match="pylibjpeg") as caught:
            shown(content)
        assert syntax.name[:20] in str(caught.value)
