"""What the pages work out, without a browser."""

import io
import json

import numpy as np
import pytest

from tests.support.samples import refusal
from uace.contract.model import Preprocess
from uace.contract.options import Options
from uace.contract.parts import ExplanationParts, describe
from uace.inputs.annotations import read_annotations
from uace.report.pages import prose
from uace.settings import Settings
from uace_service.web import job_form, labelling


def test_the_rarest_group_comes_first_and_its_most_doubtful_image_first_of_all():
    scores, classes = np.array([-5, -1, -3, -4, 9, 2, 7, 0.5, 6]), np.array([0, 0, 0, 0, 0, 0, 1, 1, 1])
    assert scores[labelling.labelling_order(scores, classes)].tolist() == [2, 0.5, -1, 9, 7, -5, 6, -3, -4]


def test_downloaded_labels_start_no_formula_and_read_back_as_they_were():
    text = labelling.as_csv("=1+1", {"@a.png": True, "b.png": False})
    found = read_annotations(io.BytesIO(text.encode()), ["=1+1"], Settings())
    assert (found.images, found.values.tolist()) == (["@a.png", "b.png"], [[1], [0]])
    assert '"=' not in text
    assert '"@' not in text


def test_the_forms_fields_state_the_preprocessing():
    def stated(**fields):
        return job_form.options_of(fields, Options, ()).model.preprocess

    typed = stated(size="224 x 320", crop_mode="squash", crop_pct="1", mean="[0.5, 0.4, 0.3]", std="0.2")
    assert typed == Preprocess(size=(224, 320), crop_mode="squash", crop_pct=1, mean=[0.5, 0.4, 0.3], std=[0.2])
    assert stated(size="", crop_mode="") == Preprocess()
    for fields in ({"size": "large"}, {"size": "22.5"}, {"size": "32", "preprocess": "architecture"}):
        assert refusal(stated, **fields).code == "invalid_options"


@pytest.mark.parametrize(
    "preprocess",
    [{}, {"size": 64}, "architecture", {"size": [8, 9], "pixel_range": 255, "mean": [99.5], "crop_mode": "border"}],
)
def test_a_form_that_is_filled_from_a_job_asks_for_the_same_job(preprocess):
    model = {"architecture": "timm:resnet18", "class_names": ["a, b", "c"], "preprocess": preprocess}
    given = {
        "name": "n",
        "tags": {"k": "a=b", "e": ""},
        "model": model,
        "discover": False,
        "encoder": "demo",
        "seed": 3,
    }
    given |= {
        "gates": [{"class": 0, "expect": "accurate", "min_accuracy": 0.5}],
        "edits": [{"name": "f", "kind": "flip"}],
    }
    inputs = {"model": "sha256:" + "0" * 64}
    again = job_form.options_of(job_form.fields_of(Options.parse(given)) | inputs, Options, describe(ExplanationParts))
    assert again == Options.parse(given | {"inputs": inputs})


@pytest.mark.parametrize(
    ("fields", "options", "field"),
    [
        ({"encoder": "demo"}, {"encoder": "other"}, "encoder"),
        ({"purpose": "audit"}, {"discover": False}, "purpose"),
        ({"purpose": "explanation"}, {"discover": True}, "purpose"),
        ({"name": "a"}, {"name": "b"}, "name"),
        ({"tags": "k=a"}, {"tags": {"k": "b"}}, "tags"),
        ({"class_names": "a, b"}, {"model": {"class_names": ["b", "a"]}}, "class_names"),
        ({"size": "32"}, {"model": {"preprocess": {"size": 64}}}, "preprocess"),
        ({"size": "32"}, {"model": {"preprocess": "architecture"}}, "preprocess"),
        ({"preprocess": "architecture"}, {"model": {"preprocess": {"size": 64}}}, "preprocess"),
        ({"rules": '[{"expect": "faithful", "min_r2": 1}]'}, {"gates": [{"expect": "faithful", "min_r2": 0}]}, "rules"),
        ({"model": "sha256:1"}, {"inputs": {"model": "sha256:2"}}, "model"),
    ],
)
def test_a_field_never_replaces_what_the_options_say(fields, options, field):
    def parsed(options):
        return job_form.options_of(fields | {"options": json.dumps(options)}, Options, describe(ExplanationParts))

    error = refusal(parsed, options)
    assert (error.code, error.part) == ("conflicting_parts", field)
    assert parsed(parsed({}).model_dump(mode="json", exclude_unset=True)) == parsed({})


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (
            {"gates": [{"expect": "accurate", "min_accuracy": 80}]},
            "`min_accuracy` of entry 1 of `gates` must be at most 1.",
        ),
        ({"gates": [{"concept": "a"}]}, "`expect` of entry 1 of `gates` is missing."),
        ({"gates": [{"expect": "accurate"}]}, "In entry 1 of `gates`: `accurate` needs `min_accuracy`."),
        ({"model": {"preprocess": {"size": 0}}}, "`model.preprocess.size` must be at least 1, or be a list."),
        ({"model": {"preproces": {}}}, "Unknown key `model.preproces`."),
    ],
)
def test_a_validation_error_is_a_sentence(options, sentence):
    assert refusal(Options.parse, options).detail == f"Correct the options. {sentence}"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Set `a<b`.", "Set <code>a&lt;b</code>."),
        ("It is -0.00 (-0.50 to -0.004).", "It is 0.00 (−0.50 to −0.004)."),
        ("The model's 'a `b` -1' is `c`.", "The model&#39;s &#39;a `b` -1&#39; is <code>c</code>."),
    ],
)
def test_a_message_is_typeset_but_a_users_text_is_not(message, shown):
    assert prose(message) == shown
