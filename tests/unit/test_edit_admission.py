"""What is refused about edits at submission."""

import io
import json

import pytest

from tests.support.samples import refusal, tarred, zipped
from uace import Options
from uace.inputs.admission.edits import check_edits
from uace.settings import Settings

IMAGES = ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"]
FILES = ("stamp.png", "a/logo.png", "b/logo.png", "scenes/sea/1.jpg", "new/cat/1.png", "notes/font.ttf")
MATERIALS = zipped({f"wrapper/{name}": b"?" for name in FILES})
MASKS = zipped({"cat/1.png": b"?"})
COCO = json.dumps(
    {
        "images": [{"id": 1, "file_name": "cat/1.jpg"}],
        "categories": [{"id": 3, "name": "person"}],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": [0, 0, 5, 5]}],
    }
).encode()


def check(*edits, images=IMAGES, settings=None, **parts):
    options = Options.parse({"edits": [{"name": f"edit {at}"} | edit for at, edit in enumerate(edits)]})
    files = {part: io.BytesIO(content) for part, content in parts.items()}
    check_edits(files, options, images, Settings(**settings or {}))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"kind": "overlay"}, "`overlay` needs `file`"),
        ({"kind": "text"}, "`text` needs `text`"),
        ({"kind": "pairs"}, "`pairs` needs `folder`"),
        ({"kind": "flip", "strength": 1}, "`flip` does not take `strength`, only `direction`"),
        ({"kind": "erase", "against": "sea"}, "`erase` does not take `against`"),
        ({"kind": "noise", "strength": 25}, "share of the range from black to white, from 0 to 1"),
        ({"kind": "jpeg", "strength": 0.5}, "the JPEG quality, from 1 to 100"),
        ({"kind": "blur", "strength": True}, "valid number"),
        ({"kind": "overlay", "file": "a.png", "box": [0.5, 0.5, 0.2, 0.2]}, "[left, top, right, bottom]"),
        ({"kind": "text", "text": "a", "size": 36}, "`size` of entry 2 of `edits` must be at most 1"),
        ({"kind": "background", "folder": "sea", "against": "sea"}, "another folder"),
        ({"kind": "grey", "name": "*"}, "other than `*`"),
        ({"kind": "grey", "name": "EDIT  0"}, "2 edits are named 'edit 0'"),
        ({"kind": "border", "colour": "reddish"}, "`colour` 'reddish'"),
        ({"kind": "text", "text": "a", "colour": "#ff000080"}, "`#rrggbb`"),
        ({"kind": "text", "text": "© 捷径"}, "'DejaVu Sans' lacks '捷', '径', which"),
    ],
)
def test_a_wrong_edit_is_refused(edit, cause):
    error = refusal(check, {"kind": "flip"}, edit)
    assert error.code == "invalid_options"
    assert cause in error.detail


def test_stored_options_are_read_back_as_they_were():
    edits = [{"name": "a", "kind": "overlay", "file": "a.png", "box": [0, 0, 0.5, 1]}, {"name": "b", "kind": "hue"}]
    options = Options.parse({"edits": edits})
    assert Options.parse(options.model_dump_json()) == options == Options.parse(options.model_dump(mode="json"))


def test_edits_on_activations_are_refused_with_the_alternatives():
    check(activations=b"")
    error = refusal(check, {"kind": "grey"}, activations=b"")
    assert error.code == "conflicting_parts"
    assert all(words in error.detail for words in ("`model` and `dataset`", "within class"))


@pytest.mark.parametrize(
    ("edit", "parts", "missing"),
    [
        ({"kind": "overlay", "file": "stamp.png"}, {}, "materials"),
        ({"kind": "text", "text": "a", "font": "font.ttf"}, {}, "materials"),
        ({"kind": "erase", "object": 1}, {}, "masks"),
        ({"kind": "background", "folder": "sea", "object": 1}, {"materials": MATERIALS}, "masks"),
    ],
)
def test_a_missing_part_is_named(edit, parts, missing):
    error = refusal(check, edit, **parts)
    assert (error.code, error.part) == ("missing_part", missing)


@pytest.mark.parametrize(
    ("edit", "masks", "code", "cause"),
    [
        ({"kind": "overlay", "file": "stump.png"}, MASKS, "invalid_materials", "Nearest: 'wrapper/stamp.png'"),
        ({"kind": "overlay", "file": "logo.png"}, MASKS, "invalid_materials", "could be any of 'wrapper/a/logo.png'"),
        ({"kind": "pairs", "folder": "notes"}, MASKS, "invalid_materials", "no folder of images 'notes'"),
        ({"kind": "background", "folder": "sea", "against": "ea"}, MASKS, "invalid_materials", "images 'ea'"),
        ({"kind": "text", "text": "a", "font": "font.ttf"}, MASKS, "invalid_materials", "not a readable font"),
        ({"kind": "pairs", "folder": "a", "partial": True}, MASKS, "image_mismatch", "no edited copy for any image"),
        ({"kind": "erase"}, zipped({"mask_of_1.png": b"?"}), "image_mismatch", "names like 'mask_of_1.png'"),
        ({"kind": "erase", "object": "persn"}, COCO, "invalid_masks", "Nearest: 'person'"),
        ({"kind": "erase", "object": "cat"}, MASKS, "invalid_masks", "Give its pixel value"),
    ],
)
def test_what_the_parts_lack_is_named(edit, masks, code, cause):
    error = refusal(check, edit, materials=MATERIALS, masks=masks)
    assert error.code == code
    assert cause in error.detail


def test_a_bare_file_is_not_taken_for_materials():
    assert "not a zip or tar" in refusal(check, {"kind": "overlay", "file": "a.png"}, materials=b"\x89PNG").detail


def test_what_only_a_worker_can_tell_is_admitted():
    edits = [{"kind": "overlay", "file": "./Stamp.PNG"}, {"kind": "pairs", "folder": "new/"}]
    check(*edits, {"kind": "background", "folder": "scenes\\sea", "object": 3}, materials=MATERIALS, masks=COCO)
    check({"kind": "erase"}, masks=zipped({"other.png": b"?"}), images=None)
    check(*edits, {"kind": "erase"}, materials=tarred({}, "gz"), masks=tarred({}, "gz"))


def test_controls_and_second_backgrounds_count_against_the_limit():
    edits = [{"kind": "grey"}, {"kind": "erase"}, {"kind": "background", "folder": "sea", "against": "new"}]
    check(*edits, materials=MATERIALS, masks=MASKS, settings={"max_model_calls": 15})
    error = refusal(check, *edits, materials=MATERIALS, masks=MASKS, settings={"max_model_calls": 14})
    assert (error.code, "15 forward passes" in error.detail) == ("limit_exceeded", True)
