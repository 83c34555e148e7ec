"""Depths, bands, HEIC, DICOM, Parquet and metadata, each written by its own library."""

import io
import json
import zipfile

import imagecodecs
import numpy as np
import pandas
import pillow_heif
import pytest
from PIL import Image

from tests.support.gating import in_memory
from tests.support.samples import TINY_MODEL, encoded, refusal, run, warning_codes, zipped
from tests.support.scans import dicom, parquet
from uace.inputs.dataset import open_dataset
from uace.networks.images.decoding import decode, decode_with_traits
from uace.networks.images.unreadable import DecodingFlag, Unreadable
from uace.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore")

SHADES = np.random.default_rng(0).random((12, 20, 4))
SHAPES = ["circle", "square", "triangle"]
PLAIN = {"model": TINY_MODEL | {"class_names": SHAPES}, "edits": [{"name": "flip", "kind": "flip"}]}


def pixels(content, bit_depth=None):
    return np.asarray(decode(content, Settings(), bit_depth)).astype(int)


def why_not(content, **settings):
    with pytest.raises(Unreadable) as caught:
        decode(content, Settings(**settings))
    return str(caught.value)


def ppm(array):
    return b"P6\n# a comment\n20 12\n65535\n" + array.astype(">u2").tobytes()


def jpeg_2000(array):
    return imagecodecs.jpeg2k_encode(array, reversible=True)


def planar(array):
    return imagecodecs.tiff_encode(np.moveaxis(array, 2, 0), photometric="rgb", planarconfig="separate")


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize(
    ("write", "bands"),
    [
        (imagecodecs.png_encode, 1),
        (imagecodecs.png_encode, 3),
        (imagecodecs.tiff_encode, 3),
        (planar, 3),
        (ppm, 3),
        (jpeg_2000, 3),
    ],
)
def test_sixteen_bits_are_scaled_from_their_depth(bits, write, bands):
    stored = np.rint(SHADES[..., :bands] * (2**bits - 1)).astype(np.uint16)
    assert np.abs(pixels(write(stored), bits) - stored * (255 / (2**bits - 1))).max() <= 0.5 + 1e-4
    if bits < 14:
        assert "bit_depth" in why_not(write(stored))
    with pytest.raises(Unreadable, match="correct `bit_depth`"):
        pixels(write(stored), bits - 1)


def test_deep_colour_is_turned_upright():
    stored = np.rint(SHADES[..., :3] * 255).astype(np.uint16) * 257
    plain = encoded(Image.fromarray((stored // 257).astype(np.uint8)), exif=(turn := _turn()))
    chunk = plain[plain.index(b"eXIf") - 4 :][: len(turn.tobytes()) - 6 + 12]
    deep = imagecodecs.png_encode(stored)
    assert np.array_equal(pixels(deep[:33] + chunk + deep[33:]), np.rot90(stored // 257, -1))


def _turn():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize("lists_a_deep_image", [False, True])
def test_expected_confirms_the_depth_only_of_images_that_it_lists(tiny_checkpoint, scene_files, lists_a_deep_image):
    deep = imagecodecs.png_encode(np.rint(SHADES[..., :3] * 16383).astype(np.uint16))
    given = {"model": tiny_checkpoint, "dataset": zipped(scene_files | {"deep.png": deep})}
    job = in_memory(PLAIN, **given)
    logits = pandas.DataFrame(job.targets([0, 1, 2], "logit"), pandas.Index(job.images, name="image"), SHAPES)
    listed = [*list(scene_files)[:5], *(["deep.png"] if lists_a_deep_image else [])]
    checked = in_memory(PLAIN, **given, expected=logits.loc[listed].to_csv().encode())
    assert ("bit_depth_assumed" in [doubt.code for doubt in checked.doubts]) != lists_a_deep_image


def test_a_job_asks_for_the_depth_and_caches_by_it(tiny_checkpoint, scene_files, tmp_path):
    deep = {
        name: imagecodecs.png_encode(np.rint(pixels(file) * (16383 / 255)).astype(np.uint16))
        for name, file in scene_files.items()
    }

    def job(files, **options):
        return run(PLAIN | options, {"data_dir": tmp_path}, model=tiny_checkpoint, dataset=zipped(files))

    assert "bit_depth_assumed" in warning_codes(job(deep))
    stated, reference = job(deep, bit_depth=14), job(scene_files)
    assert "bit_depth_assumed" not in warning_codes(stated)
    for column in (("logit", 0), ("edit_change", 0)):
        assert stated.measurements[column] == pytest.approx(reference.measurements[column], abs=1e-6)


@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha", "unspecified"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_fourth_band_of_measurements_is_left_out(kind, dtype):
    stored = np.rint(SHADES * 255).astype(dtype) * dtype(np.iinfo(dtype).max // 255)
    image, traits = decode_with_traits(
        imagecodecs.tiff_encode(stored, photometric="rgb", extrasample=kind), Settings(), None
    )
    assert np.array_equal(image, np.rint(SHADES[..., :3] * 255))
    assert DecodingFlag.BAND_DROPPED in traits


@pytest.mark.parametrize("layout", ["separate", "contig"])
def test_bands_that_are_not_marked_as_colours_are_not_taken_for_grey(layout):
    stored = np.rint(np.moveaxis(SHADES, 2, 0 if layout == "separate" else 2) * 255).astype(np.uint8)
    file = imagecodecs.tiff_encode(
        stored, photometric="minisblack", planarconfig=layout, extrasample="unspecified", compression="lzw"
    )
    assert "not marked as grey or RGB" in why_not(file)


def test_metadata_that_contradicts_the_folders_gives_no_labels(tiny_checkpoint, scene_files):
    table = pandas.DataFrame({"file_name": list(scene_files), "label": 0}).to_csv()
    found = run(PLAIN, model=tiny_checkpoint, dataset=zipped(scene_files | {"metadata.csv": table}))
    assert (found.summary.performance, "labels_unused" in warning_codes(found)) == (None, True)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_real_transparency_in_a_tiff_is_dropped_with_no_warning(dtype):
    levels = np.dstack([np.rint(SHADES[..., :3] * 255), 255 * (SHADES[..., 3] > 0.5)])
    stored = levels.astype(dtype) * dtype(np.iinfo(dtype).max // 255)
    file = imagecodecs.tiff_encode(stored, photometric="rgb", extrasample="unassalpha")
    image, traits = decode_with_traits(file, Settings(), None)
    assert np.array_equal(image, levels[..., :3])
    assert DecodingFlag.BAND_DROPPED not in traits


def test_heic_is_upright_and_a_cut_one_is_unreadable():
    source = Image.linear_gradient("L").resize((64, 48)).convert("RGB")
    pillow_heif.from_pillow(source).save(file := io.BytesIO(), quality=-1, exif=_turn().tobytes())
    expected = np.asarray(pillow_heif.open_heif(file))
    assert expected.shape == (64, 48, 3)
    assert np.array_equal(pixels(file.getvalue()), expected)
    assert why_not(file.getvalue()[:-40])
    assert "UACE_MAX_PIXELS" in why_not(file.getvalue(), max_pixels=100)


def test_a_ct_slice_is_rescaled_and_windowed_as_the_standard_says():
    stored = np.rint(SHADES[..., 0] * 1200 + 400).astype(np.int16)
    scan = dicom(stored, RescaleSlope=1, RescaleIntercept=-1024, WindowCenter=[40, 600], WindowWidth=[400, 2000])
    expected = (((stored - 1024) - 39.5) / 399 + 0.5).clip(0, 1) * 255
    assert np.abs(pixels(scan)[..., 0] - expected).max() <= 0.5 + 1e-6
    stretched = (stored - stored.min()) / np.ptp(stored) * 255
    assert np.abs(pixels(dicom(stored, "MONOCHROME1"))[..., 0] - (255 - stretched)).max() <= 0.5 + 1e-6
    colour = np.rint(SHADES[..., :3] * 255).astype(np.uint8)
    assert np.array_equal(pixels(dicom(colour, "RGB")), colour)


def test_dicom_that_cannot_be_used_gives_a_reason_without_any_tag():
    stored = np.rint(SHADES[..., 0] * 4095).astype(np.uint16)
    assert "multi-frame" in why_not(dicom(np.stack([stored, stored])))
    assert "UACE_MAX_PIXELS" in why_not(dicom(stored), max_pixels=100)
    assert "Secret" not in why_not(dicom(stored)[:-30])


def test_dicom_without_an_extension_is_an_image():
    scan = dicom(np.zeros((4, 4), np.uint8))
    files = {"IM0001": scan, "1.2.840.77": scan, "DICOMDIR": scan, "LICENSE": b"text"}
    with open_dataset(io.BytesIO(zipped(files)), Settings()) as dataset:
        assert [image.name for image in dataset.images] == ["1.2.840.77", "IM0001"]


@pytest.mark.parametrize("form", ["shards", "one shard", "metadata.csv", "metadata.jsonl"])
def test_a_datasets_own_table_gives_labels_and_annotations(form, tiny_checkpoint, scene_files):
    files = {name.replace("/", "_"): file for name, file in scene_files.items()}
    table = pandas.DataFrame({"file_name": list(files), "label": [name.partition("_")[0] for name in files]})
    table["dark"] = [bool(pixels(file).mean() < 80) for file in files.values()]
    options = {"model": PLAIN["model"], "concept_source": "annotations"}
    text = table.to_csv(index=False).encode()
    reference = run(options, model=tiny_checkpoint, dataset=zipped(files), annotations=text, labels=text)
    if "shard" in form:
        # The dataset numbers its classes in another order than the model does.
        halves = {f"data/test-{at}.parquet": parquet(files, table[at::2], SHAPES[::-1]) for at in (0, 1)}
        dataset = zipped(halves | {"README.md": b""}) if form == "shards" else parquet(files, table, SHAPES[::-1])
    else:
        text = text if "csv" in form else table.to_json(orient="records", lines=True)
        dataset = zipped({f"test/{name}": file for name, file in (files | {form: text}).items()})
    found = run(options, model=tiny_checkpoint, dataset=dataset)
    assert found.summary.performance.source == "metadata"
    for column in (("logit", 0), ("label", 0), ("annotation", 0)):
        assert found.measurements[column] == pytest.approx(reference.measurements[column], abs=1e-6)
    assert ("files_ignored" in warning_codes(found)) == (form == "shards")


def test_faulty_parquet_is_refused_by_its_part(scene_files):
    def opened(content, **settings):
        with open_dataset(io.BytesIO(content), Settings(**settings)):
            pass

    table = pandas.DataFrame({"file_name": list(scene_files), "label": "circle"})
    whole = parquet(scene_files, table, SHAPES)
    faults = [
        refusal(opened, content) for content in (whole[:-9], b"PAR1", table.to_parquet(), zipped({"a.parquet": b""}))
    ]
    assert {(fault.code, fault.part) for fault in faults} == {("invalid_dataset", "dataset")}
    limits = [refusal(opened, whole, **limit) for limit in ({"max_images": 10}, {"max_unpacked_bytes": 1000})]
    assert {(fault.code, fault.part) for fault in limits} == {("limit_exceeded", "dataset")}


def test_names_in_an_unstated_encoding_are_named_as_the_cause(tiny_checkpoint, scene_files):
    names = [f"猫{at:02}.png" for at in range(6)]
    plain = zipped({f"##{name[1:]}": file for name, file in zip(names, scene_files.values(), strict=False)})
    for name in names:
        plain = plain.replace(f"##{name[1:]}".encode(), name.encode("shift_jis"))
    assert zipfile.ZipFile(io.BytesIO(plain)).testzip() is None
    given = {"model": tiny_checkpoint, "dataset": plain}
    labels = json.dumps([{"image": name, "label": "circle"} for name in names]).encode()
    assert "encoding that it does not state" in refusal(run, PLAIN, labels=labels, **given).detail
    assert "names_garbled" in warning_codes(run(PLAIN, **given))


def test_images_that_differ_only_where_the_model_does_not_look_are_both_used(tiny_checkpoint, scene_files):
    wide = Image.new("RGB", (200, 32))
    files = scene_files | {"circle/a.png": encoded(wide)}
    wide.putpixel((0, 0), (255, 0, 0))
    found = run(
        PLAIN, {"batch_size": 1}, model=tiny_checkpoint, dataset=zipped(files | {"circle/b.png": encoded(wide)})
    )
    assert len(np.unique(found.measurements["logit", 0])) == 41
    assert found.summary.provenance.images.used == 42
