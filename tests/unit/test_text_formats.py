"""Concept lists and annotations as editors and spreadsheets save them."""

import csv
import io
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import refusal
from uace import UaceError
from uace.inputs.annotations import read_annotations
from uace.inputs.concepts import read_concepts
from uace.inputs.image_names import match_names
from uace.settings import Settings

SETTINGS = Settings()
LIST = ["wing", "café table", "tench, Tinca tinca"]


def concepts(content):
    return read_concepts(io.BytesIO(content if isinstance(content, bytes) else content.encode()), SETTINGS).names


def annotations(content):
    data = content if isinstance(content, bytes) else content.encode()
    return read_annotations(io.BytesIO(data), ["wing", "Red"], SETTINGS).for_images(["a.png", "b.png"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        "wing\ncafé table\ntench, Tinca tinca",
        "\r\n wing \r\n\r\ncafe\u0301\u00a0 table\u200b\r\ntench, Tinca tinca\r\n,,\r\n",
        "wing\rcafé table\rtench, Tinca tinca\r",
        'Concept\nwing\ncafé table\n"tench, Tinca tinca"\n',
        'wing,,\n"café table",,\n"tench, Tinca tinca",,\n',
        'id,concept,note\n1,wing,"two\nlines"\n2, café table\n3,"tench, Tinca tinca",x\n',
        "My list;\n;\nid;concept\n1;wing\n2;café table\n3;tench, Tinca tinca\n",
        "concept\tid\nwing\t1\ncafé table\t2\ntench, Tinca tinca\t3\n",
        "```text\nwing\ncafé table\ntench, Tinca tinca\n```\n",
        "wing\ncafé table\ntench, Tinca tinca\n```",
        f"Here is your list:\n\n```json\n{json.dumps(LIST)}\n```\nGood luck!",
        json.dumps(LIST),
        json.dumps(LIST, indent=2, ensure_ascii=False),
    ],
)
def test_concept_lists_read_alike(text, encoding):
    assert concepts(text.encode(encoding)) == LIST


def test_doubtful_headings_are_kept_and_flagged():
    assert concepts("wing\nart, concept\ncat") == ["wing", "art, concept", "cat"]
    for heading in ("text", "0", "# my list", "Our concepts"):
        listed = read_concepts(io.BytesIO(f"{heading}\nwing".encode()), SETTINGS)
        assert (listed.names[0], listed.warnings[0].code) == (heading, "possible_heading")


def test_concepts_stay_text():
    odd = ["[person] walking", "NA", "null", "007", "=1+1", "<b>", '12" record', "{}"]
    assert concepts("\n".join(odd)) == odd


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("", "no concepts"),
        ("concept\n", "no concepts"),
        ("café\nwing".encode("cp1252"), "UTF-8"),
        ("id,name\n1,wing\n2,wheel\n", "none is headed `concept`"),
        ("id,note\n1,\n2,rare\n3,\n", "none is headed `concept`"),
        ("category\npart\npart\nscene\n", "header of another column"),
        ("weight\n0.5\n1\n2\n", "header of another column"),
        ("wing, wheel, fur", "3 columns"),
        ("['wing', 'wheel']", "starts like JSON"),
        ('["wing", 3]', "array of strings"),
        ('{"concepts": "wing"}', "array of strings"),
        ('["wing\\ud800"]', "control character"),
        ('id,concept\n1,"wing\n2,wheel\n', "quotes"),
        ("id,concept\n1,tench, Tinca tinca\n", "does not fit its header"),
        ("id,concept\n1,wing\nsky\n", "does not fit its header"),
        ("x" * 501, "over 500 characters"),
    ],
)
def test_bad_concept_lists_name_the_cause(content, says):
    error = refusal(concepts, content)
    assert (error.code, error.part) == ("invalid_concepts", "concepts")
    assert says in error.detail


WORDS = st.from_regex(r'[a-z][a-zé,;"\']{0,6}( [a-z]{1,5})?[0-9]', fullmatch=True)


@given(
    st.lists(WORDS, min_size=1, unique=True),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_list_survives_a_csv_writer(names, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("id", "concept"), *enumerate(names)])
    assert concepts(text.getvalue()) == names


@given(st.binary(max_size=60) | st.text(',;"[]{}\n\r\t\0 a1.', max_size=40).map(lambda text: f"image,wing,red\n{text}"))
def test_any_bytes_give_a_clean_result_or_a_clear_error(content):
    with suppress(UaceError):
        assert all(name == name.strip() != "" for name in concepts(content))
    with suppress(UaceError):
        assert annotations(content).shape == (2, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "image,wing,red\na.png,1,0.25\nb.png,0,1\n",
        "Red , Image , wing,note\r\n1, b.png ,0,x\r\n\r\n,,,\r\n.25,./a.png,1.0,\r\n",
        "Labels for the probe set;;\n;;\nimage;wing;red\na.png;TRUE;0,25\nb.png;FALSE;1\n",
        'sep=,\n,image,wing,red\n0,a.png,yes,"0,25"\n1,b.png,No,1\n',
        "image\twing\tred\nA.PNG\t100%\t25%\nb\t0\t1e0\nother.png\t0\t0\n",
        "image,wing,red\nset/a.png,1,0.25\nset/b.png,0,1\nset/b.png,0,1\n",
    ],
)
def test_annotations_read_alike(text, encoding):
    np.testing.assert_array_equal(annotations(text.encode(encoding)), [[1, 0.25], [0, 1]])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("photo,wing,red\nx,1,0\n", "no column headed `image`"),
        ("image,wings,red\na.png,1,0\n", "no column for 'wing'"),
        ("image,wing,red,RED\na.png,1,0,1\n", "more than one column for 'Red'"),
        ("image,wing,red\na.png,1,\n", "row 2, column 'red'"),
        ("image,wing,red\na.png,1,0\nb.png,2,0\n", "'2' in row 3, column 'wing'"),
        ("image,wing,red\na.png,nan,0\n", "'nan'"),
        ("image,wing,red\na.png,1,0,25\n", "4 cells in row 2"),
        ("image,wing,red,note\na.png,1,0,25,\n", "5 cells in row 2"),
        ("image,wing,red\na.png,1,0\na.png,0,0\n", "again in row 3"),
        ("image,wing,red\n", "no rows"),
        ("image,wing,red\na.png,1,0\n", "lacks 1 of 2 images: 'b.png'"),
        ("image,wing,red\nx/a.png,1,0\ny/a.png,1,0\nb.png,0,0\n", "one to one"),
    ],
)
def test_bad_annotations_name_the_cause(text, says):
    error = refusal(annotations, text)
    assert error.part == "annotations"
    assert says in error.detail


def test_one_row_never_serves_two_images():
    assert refusal(match_names, ["cat/1.jpg", "dog/1.jpg"], ["1.jpg"], "annotations").code == "image_mismatch"
    assert match_names(["cat/1.jpg", "dog/1.jpg"], ["x/dog/1.jpg", "x/cat/1.jpg"], "annotations") == [1, 0]


def test_a_first_concept_may_start_with_the_word_concept():
    assert concepts("concept car\nwheel\n") == ["concept car", "wheel"]
