"""Limits, bombs and a full disk."""

import gzip
import io
import json
import struct
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pillow_heif
import pyarrow
import pytest
from numpy.lib import format as npy
from PIL import Image
from pyarrow import parquet

from benchmarks.servers import program
from tests.support.samples import lines, parts, problem, refusal, run, tarred, zipped
from tests.support.scans import dicom
from tests.support.servers import Stack, call, unavailable
from tests.support.tables import FORMS
from uace.inputs.archive import open_archive
from uace_service.settings import ServiceSettings

PICTURES = {f"{at}.png": bytes(1000) for at in range(9)}


@pytest.mark.parametrize(
    "limit", [{"max_images": 119}, {"max_concepts": 5}, {"max_importances": 17}, {"max_activations_bytes": "10kB"}]
)
def test_a_refusal_names_the_setting(limit):
    error = refusal(run, settings=limit, **parts())
    assert error.code == "limit_exceeded"
    assert f"UACE_{next(iter(limit)).upper()}" in error.detail


def test_a_job_exactly_at_its_limits_runs():
    assert len(run(settings={"max_images": 120, "max_concepts": 6, "max_importances": 18}, **parts()).classes) == 3


@pytest.mark.parametrize(
    "content", [zipped(PICTURES), tarred(PICTURES), tarred(PICTURES, "gz")], ids=["zip", "tar", "tgz"]
)
@pytest.mark.parametrize("limit", [{"max_images": 8}, {"max_unpacked_bytes": 8000}])
def test_archive_limits(content, limit):
    assert refusal(open_archive(io.BytesIO(content), ServiceSettings(**limit)).__enter__).code == "limit_exceeded"


def zip_bomb(name, header=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("logits.npy", b"")
        with archive.open(name, "w") as member:
            member.write(header)
            for _ in range(600):
                member.write(bytes(10**6))
    return buffer.getvalue()


def tar_bomb(kind):
    info = tarfile.TarInfo("a.png")
    info.size, info.type = 4 * 10**9, kind
    return gzip.compress(info.tobuf()) + gzip.compress(bytes(10**7)) * (400 if kind == tarfile.REGTYPE else 1)


def lying_npz():
    npy.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**5, 10**6)}
    )
    return zipped({"features.npy": header.getvalue(), "logits.npy": header.getvalue()})


UNDER_A_CAP = """
import io, resource, sys
from uace.inputs.activations import ActivationsFile
from uace.inputs.archive import open_archive
from uace.inputs.concepts import read_concepts
from uace_service.settings import ServiceSettings
from uace import UaceError
import psutil

cap = psutil.Process().memory_info().vms + 300 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
settings, file = ServiceSettings(max_unpacked_bytes="100MB"), io.BytesIO(sys.stdin.buffer.read())
try:
    if sys.argv[1] == "dataset":
        with open_archive(file, settings) as archive:
            archive.images[0].read()
    else:
        ActivationsFile(file, read_concepts(io.BytesIO(b"a"), settings), settings).matrix("features")
except UaceError as error:
    print(error.code)
"""


@pytest.mark.parametrize(
    ("part", "make", "code"),
    [
        ("dataset", lambda: zip_bomb("a.png"), "limit_exceeded"),
        ("dataset", lambda: tar_bomb(tarfile.REGTYPE), "limit_exceeded"),
        ("dataset", lambda: tar_bomb(tarfile.GNUTYPE_LONGNAME), "invalid_dataset"),
        ("activations", lambda: zip_bomb("features.npy"), "limit_exceeded"),
        ("activations", lying_npz, "invalid_activations"),
    ],
)
def test_bombs_are_refused_under_a_cap_on_memory_and_time(part, make, code):
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, part], input=make(), capture_output=True)
    assert done.stdout.decode().strip() == code, done.stderr.decode()


FILES_UNDER_A_CAP = """
import io, json, pathlib, resource, sys
import openpyxl, psutil, pyarrow.parquet, pydicom
from uace import UaceError
from uace.inputs.annotations import read_annotations
from uace.inputs.dataset import open_dataset
from uace_service.settings import ServiceSettings
from uace.networks.cache import Cache
from uace.networks.images.image_pass import read_images

cap = psutil.Process().memory_info().vms + 400 * 10**6
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
settings, found = ServiceSettings(max_unpacked_bytes="100MB", max_table_bytes="10MB", cache_bytes=0), {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        if path.suffix == ".annotations":
            read_annotations(path.open("rb"), ["wing"], settings)
        else:
            with open_dataset(path.open("rb"), settings) as dataset:
                read_images(dataset.images, [], Cache("local", settings), settings)
    except UaceError as error:
        found[path.name] = [error.part, error.code == "limit_exceeded" or "pixels" in error.detail]
print(json.dumps(found))
"""


def test_empty_cut_and_huge_files_of_each_form_are_refused_under_a_cap(tmp_path):
    column = pyarrow.array([{"bytes": bytes(150 * 10**6), "path": "a.png"}])
    parquet.write_table(pyarrow.table({"image": column}), bomb := io.BytesIO(), compression="zstd")
    scan, picture = dicom(np.zeros((64, 64), np.uint16)), Image.effect_noise((64, 64), 50).convert("RGB")
    pillow_heif.from_pillow(picture).save(heic := io.BytesIO())
    size, huge = (
        b"ispe" + bytes(4) + struct.pack(">II", 64, 64),
        b"ispe" + bytes(4) + struct.pack(">II", 12_000, 12_000),
    )
    images = {
        "dcm": (scan, dicom(np.zeros((64, 64), np.uint16), Rows=60_000, Columns=60_000)),
        "heic": (heic.getvalue(), heic.getvalue().replace(size, huge)),
    }
    forms = {
        "parquet.dataset": (bomb.getvalue(), bomb.getvalue()),
        "xlsx.annotations": (FORMS["xlsx"], zipped({"xl/sharedStrings.xml": bytes(50 * 10**6)})),
        **{
            f"{form}.annotations": (FORMS[form], FORMS[form] + b" " * 10**7)
            for form in ("coco", "label studio", "records")
        },
        **{f"{suffix}.dataset": files for suffix, files in images.items()},
    }
    expected = {}
    for name, (whole, too_large) in forms.items():
        form, _, part = name.partition(".")
        for how, content in {"empty": b"", "cut": whole[: len(whole) * 4 // 7], "huge": too_large}.items():
            (tmp_path / f"{how} {name}").write_bytes(zipped({f"a.{form}": content}) if form in images else content)
            expected[f"{how} {name}"] = [part, how == "huge"]
    done = call([sys.executable, "-c", FILES_UNDER_A_CAP, "."], tmp_path, ARROW_DEFAULT_MEMORY_POOL="system")
    assert json.loads(done.stdout or "null") == expected, done.stderr


def test_the_upload_limit_and_a_full_disk(tmp_path):
    if subprocess.run([program("unshare"), "-rm", "true"]).returncode:
        unavailable("this system lets no process mount a small disk of its own")
    (files := tmp_path / "small").mkdir()
    with Stack(tmp_path, storage_url=str(files), max_upload_bytes="3MB") as stack:
        stack.prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', files]
        stack.start()

        def upload(size):
            return stack.http.post("/artifacts", files={"file": bytes(size)})

        assert "UACE_MAX_UPLOAD_BYTES" in problem(upload(3_100_000), 413)["detail"]
        start = b'--x\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\n'
        headers = {"Content-Type": "multipart/form-data; boundary=x"}
        problem(stack.http.post("/artifacts", content=iter([start, bytes(3_100_000)]), headers=headers), 413)

        assert problem(upload(2_000_000), 507)["code"] == "storage_full"
        assert upload(900_000).status_code == 201, "the failed upload took no room"
        assert stack.wait(stack.submit(**parts() | {"concepts": lines("abcdef")}))["status"] == "succeeded"
