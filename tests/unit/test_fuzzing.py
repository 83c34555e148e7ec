"""Damaged files of every form that is parsed here give an answer or a `UaceError`, and nothing else."""

import io
import json
import random
from contextlib import suppress

import numpy as np
import onnx
import pandas
import pytest
from torch import nn

from tests.support.classifiers import exported, load
from tests.support.samples import zipped
from tests.support.scans import dicom, parquet
from tests.support.tables import FORMS, FRAME, IMAGES, NAMES
from uace import UaceError
from uace.contract.model import ModelOptions
from uace.inputs.annotations import read_annotations
from uace.inputs.concepts import read_concepts
from uace.inputs.dataset import open_dataset
from uace.inputs.expected import read_expected
from uace.inputs.label_sets import label_sets_in
from uace.inputs.labels import unstated_labels
from uace.inputs.model_folder import ModelFolder
from uace.inputs.tables import open_table
from uace.inputs.zips import open_zip
from uace.networks.classifiers.architectures import timm_preprocessing
from uace.networks.classifiers.preprocessing import PreprocessingEvidence, choose_preprocessing
from uace.networks.classifiers.recorded import Recorded
from uace.networks.images.decoding import decode
from uace.networks.images.unreadable import Unreadable
from uace.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore")

SETTINGS = Settings()
ODD = [None, True, -1, 0, 1e308, 10**30, "", "\0", "\ud800", "[", "http://[", [], [[]], [0, 0], {}, {"a": None}]


def damaged(content, rounds):
    rng = random.Random(0)
    for _ in range(rounds):
        start = rng.randrange(len(content))
        piece = rng.choice(
            [b"", b"\n", b'"', b",", b"-", b"e9999", b"\0", b"\xff", rng.randbytes(2), content[:start][-9:]]
        )
        yield content[:start] + piece + content[start + rng.choice([0, len(piece), 7, len(content)]) :]


def reshaped(document, rounds):
    """Yield the document with one value, at any depth, replaced by one of another type."""
    rng = random.Random(0)
    for _ in range(rounds):
        inner = copy = json.loads(json.dumps(document))
        while True:
            key = rng.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
            if not (inner[key] and isinstance(inner[key], dict | list)) or rng.random() < 0.2:
                break
            inner = inner[key]
        inner[key] = rng.choice(ODD)
        yield copy


def outcomes(read, contents):
    """Return how many are refused. Any other exception fails the test."""
    refused = 0
    for content in contents:
        try:
            read(content)
        except (UaceError, Unreadable):
            refused += 1
    return refused


def as_any_table(content):
    file = io.BytesIO(content)
    for read in (read_expected, read_concepts, lambda *given: read_annotations(given[0], [], given[1])):
        with suppress(UaceError):
            read(file, SETTINGS)
    with suppress(UaceError), open_table(file, "labels", SETTINGS, IMAGES) as table:
        unstated_labels(table, NAMES, SETTINGS)
    with suppress(UaceError), open_table(file, "labels", SETTINGS) as table:
        label_sets_in(table, table.column("label"), NAMES, lambda labels: dict.fromkeys(labels, 0), SETTINGS)
    read_annotations(file, NAMES, SETTINGS).for_images(IMAGES)


@pytest.mark.parametrize("form", [*FORMS, "lists"])
def test_tables(form):
    content = FORMS.get(form) or FRAME.assign(label=[["wing", 1]] * 6).to_csv().encode()
    assert outcomes(as_any_table, damaged(content, 20 if form == "xlsx" else 100))


@pytest.mark.parametrize("form", ["coco", "panoptic", "label studio"])
def test_json_of_the_wrong_shape(form):
    assert outcomes(as_any_table, (json.dumps(copy).encode() for copy in reshaped(json.loads(FORMS[form]), 100)))


def test_datasets_and_scans():
    def read(content):
        with open_dataset(io.BytesIO(content), SETTINGS) as dataset:
            list(dataset.table().cells([]))

    shard = parquet({"a": b"1", "b": b"2"}, pandas.DataFrame({"file_name": ["a", "b"], "label": "wing"}), NAMES)
    assert outcomes(read, filter(lambda content: content[:4] == b"PAR1", damaged(shard, 200)))
    assert outcomes(read, (zipped({"a.png": b"", "metadata.jsonl": text}) for text in damaged(FORMS["records"], 100)))
    scan = dicom(np.arange(16, dtype=np.uint16).reshape(4, 4), WindowCenter=5, WindowWidth=9)
    assert outcomes(lambda content: decode(content, SETTINGS), damaged(scan, 200))


def test_recorded_settings_are_used_or_named_but_never_fail():
    args = {"mean": [0.1, 0.2, 0.3], "std": 0.2, "input_size": [3, 64, 64], "val_crop_size": 64, "val_resize_size": 70}
    own, options = timm_preprocessing({"input_size": (3, 224, 224)}), ModelOptions()

    def read(saved):
        recorded, unreadable = Recorded.of(saved).preprocess()
        choose_preprocessing(PreprocessingEvidence(own, True, recorded=recorded, unreadable=unreadable), options, 3)
        Recorded.of(saved).class_names(2, options)

    assert not outcomes(read, reshaped({"args": args, "names": {"0": "a", "1": "b"}, "classes": ["a", "b"]}, 400))


def test_model_folders_and_graphs():
    def folder(text):
        ModelFolder(open_zip(io.BytesIO(zipped({"MLmodel": text, "model.onnx": b""})), "model", SETTINGS))

    assert outcomes(folder, damaged(b"flavors:\n  onnx: {data: model.onnx}\nutc_time_created: 2026-01-31\n", 100))
    graph = exported(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2), nn.Softmax(1)))
    assert onnx.load_model_from_string(graph).graph.node
    assert outcomes(lambda content: load(content, architecture=None), damaged(graph, 300))
