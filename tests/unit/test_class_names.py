import csv
import pprint

import pandas
import pytest
import yaml

from tests.support.samples import refusal
from uace.cli.class_names import read_class_names

NAMES = ["tench, Tinca tinca", "café", "10 km/h"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "tench, Tinca tinca\ncafé\n10 km/h",
        '"tench, Tinca tinca";;\r\n\r\n café ;;\r\n10\u00a0km/h;;\r\n;;\r\n',
        '"tench, Tinca tinca", café, 10 km/h\n',
        '2,10 km/h\n0,"tench, Tinca tinca"\n1,café\n',
        "0: tench, Tinca tinca\n1: café\n2: 10 km/h\n",
        "café 1\n10 km/h 2\ntench, Tinca tinca 0\n",
        pandas.Series(NAMES, name="name").rename_axis("index").to_csv(quoting=csv.QUOTE_ALL),
        pandas.DataFrame({"name": NAMES, "index": range(3)})[::-1].to_csv(index=False, sep="\t"),
        yaml.safe_dump({name: index for index, name in enumerate(NAMES)}, allow_unicode=True),
        pprint.pformat(dict(enumerate(NAMES)), width=30),
        repr({name: index for index, name in reversed(list(enumerate(NAMES)))}),
        repr(NAMES),
        "```csv\nOur classes\nindex,name\n0.0,tench, Tinca tinca\n1.0,café\n2.0,10 km/h\n```",
        '["tench, Tinca tinca", "café", "10 km/h"]',
        '{"2": "10 km/h", "0": "tench, Tinca tinca", "1": "café"}',
        '{"café": 1, "10 km/h": 2, "tench, Tinca tinca": 0}',
    ],
)
def test_a_file_gives_the_names_in_the_models_order(tmp_path, text, encoding):
    (tmp_path / "a,b").write_bytes(text.encode(encoding))
    assert read_class_names(str(tmp_path / "a,b")) == NAMES


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("cat, dog", ["cat", "dog"]),
        ("1: dog, 0: cat", ["cat", "dog"]),
        ("grade 1,grade 0", ["grade 1", "grade 0"]),
        ("1 star,2 stars", ["1 star", "2 stars"]),
        ('["cat"]', ["cat"]),
        ("0,1", ["0", "1"]),
        ("cat," * 500, ["cat"] * 500),
    ],
)
def test_names_can_be_typed(typed, names):
    assert read_class_names(typed) == names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Class\ncat\ndog", "heading"),
        (b'{"1": "cat", "2": "dog"}', "index '0'"),
        (b'{"cat": 0, "dog": 0}', "index '1'"),
        (b"2 dog\n1 cat", "start at 1"),
        (b"[__import__('os').getcwd()]", "not readable"),
        (b"index,name,count\n0,cat,9\n1,dog,7", "Keep only"),
        (b"[1, 2]", "must be like"),
        (b'["cat",', "not readable"),
        (b'// exported\n["cat", "dog"]', "not readable"),
        ("café\ndog".encode("cp1252"), "UTF-8"),
        (b"cat,,dog", "empty name"),
        (b"", "empty name"),
    ],
)
def test_doubtful_names_are_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "names").write_bytes(content)
    assert cause in refusal(read_class_names, str(tmp_path / "names")).detail


def test_a_missing_file_is_not_taken_for_a_name():
    with pytest.raises(FileNotFoundError):
        read_class_names("classes.txt")
