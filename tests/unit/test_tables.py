"""Every form of table gives what the plain CSV gives."""

import io
import json

import numpy as np
import openpyxl
import pandas
import pytest

from tests.support.samples import CONCEPTS, lines, means, parts, planted, refusal, run, warning_codes
from tests.support.tables import FORMS, FRAME, IMAGES, NAMES, workbook
from uace import Client
from uace.cli import flags
from uace.inputs.annotations import read_annotations
from uace.inputs.concepts import read_concepts
from uace.inputs.labels import labels_in
from uace.inputs.tables import open_table
from uace.settings import Settings


def read(content, concepts=NAMES, **settings):
    content = content.encode() if isinstance(content, str) else content
    return read_annotations(io.BytesIO(content), concepts, Settings(**settings))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_frames_values_with_a_list_or_without(form):
    assert read(FORMS[form], NAMES[::-1]).for_images(IMAGES).tolist() == FRAME[NAMES[::-1]].to_numpy().tolist()
    found = read(FORMS[form], [])
    assert sorted(found.concepts) == sorted(NAMES)
    assert found.for_images(IMAGES).tolist() == FRAME[found.concepts].to_numpy().tolist()


@pytest.mark.parametrize("form", ["xlsx", "coco", "label studio", "records"])
def test_an_oversized_or_truncated_table_is_refused(form):
    too_large, cut = refusal(read, FORMS[form], max_table_bytes=100), refusal(read, FORMS[form][:-9])
    assert (too_large.code, too_large.part) == ("limit_exceeded", "annotations")
    assert (cut.code, cut.part) == ("invalid_annotations", "annotations")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no column headed"),
        (b"[]", "it is empty"),
        (b"\xd0\xcf\x11\xe0 old", ".xls workbook"),
        ("image,wing\na,1\nb,-1\nc,0\n", "'-1' in row 3"),
        ("image,concept,value\na,wing,1\nb,fur,0\n", "no row for 'b' and 'wing'"),
        ("image,wing,fur\na,1,0\nb,-1,0\n", "'-1' in row 3"),
        ("image,concept,label\na,wing,0\n", "Name the column of values"),
        ("image,concept,value\na,wing,1\na,Wing,0\n", "another value"),
        (workbook({"train": FRAME, "test": FRAME}), "several sheets"),
        (workbook({"one": FRAME.assign(wing=None)}), "empty cell"),
        ('{"images": [{"id": 1}], "annotations": []}', "lacks 'categories'"),
    ],
    ids=range(11),
)
def test_what_is_ambiguous_is_refused_with_its_cause(content, cause):
    assert cause in refusal(read, content, ["wing"]).detail


def test_columns_that_are_no_concepts_are_named_but_a_slip_in_a_concept_is_an_error():
    table = FRAME.assign(split="test", label=1, age=range(20, 26)).reset_index()
    found = read(table.to_csv(), [])
    assert found.concepts == NAMES
    assert all(repr(name) in found.warnings[0].detail for name in ("split", "label", "age"))
    assert "'l' in row 3" in refusal(read, table.assign(wing=[1, "l", 0, 1, 0, 0]).to_csv(), []).detail


def test_label_studios_annotators_are_averaged_and_a_question_names_its_concept():
    def answer(word, **more):
        return {"result": [{"type": "choices", "from_name": "wing", "value": {"choices": [word]}}], **more}

    votes = [answer("Yes"), answer("No"), answer("No"), answer("Yes"), answer("No", was_cancelled=True)]
    tasks = [
        {"data": {"image": "/data/local-files/?d=probe/my%20cat.jpg"}, "annotations": votes},
        {"data": {"image": "s3://bucket/0badcafe-b.jpg"}, "annotations": votes[1:2]},
        {"data": {"image": "c.jpg"}, "annotations": []},
    ]
    found = read(json.dumps(tasks), ["wing"])
    assert (found.images, found.values.tolist()) == (["probe/my cat.jpg", "0badcafe-b.jpg"], [[0.5], [0]])


def test_label_studios_questions_stay_apart_and_no_answer_is_not_no():
    def task(image, **answers):
        result = [{"type": "choices", "from_name": key, "value": {"choices": [word]}} for key, word in answers.items()]
        return {"data": {"image": image}, "annotations": [{"result": result}]}

    export = json.dumps(
        [task("a", wing="Yes", body="red", sky="blue"), task("b", wing="Unsure", body="blue", sky="red")]
    )
    assert read(export, ["body: red", "sky: red"]).values.tolist() == [[1, 0], [0, 1]]
    assert "'no answer' in row 2" in refusal(read, export, ["wing"]).detail


@pytest.mark.parametrize("concepts", [["wheel", "wing"], []])
def test_a_cell_may_list_several_concepts(concepts):
    found = read('image,tag\na,wing\nb,wing|wheel\nc,"wheel, wing"\nd,"[""wheel""]"\n', concepts)
    assert found.values.tolist() == [[0, 1], [1, 1], [1, 1], [1, 0]]


def test_a_workbook_with_a_title_and_notes_gives_labels():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me"])
    for row in (["Labels"], [], [None, "Image", "Label"], [None, "a.png", 1, "check"], [None, 7, "cat"]):
        (book["data"] if "data" in book else book.create_sheet("data")).append(row)
    book.save(file)
    with open_table(file, "labels", Settings()) as table:
        assert labels_in(table, table.column("label"), Settings()) == {"a.png": "1", "7": "cat"}


def test_without_a_list_the_columns_are_the_concepts():
    probe, images = planted(), [f"{row}.png" for row in range(120)]
    frame = pandas.DataFrame(probe.similarities > 0.2, pandas.Index(images, name="image"), CONCEPTS)
    given = {"activations": parts(probe, images=images, similarities=None)["activations"]}
    reference = run(annotations=frame.to_csv().encode(), concepts=lines(CONCEPTS), **given)
    found = run(annotations=workbook({"one": frame}), **given)
    assert [concept.name for concept in found.concepts] == CONCEPTS
    assert np.array_equal(means(found), means(reference))
    rules = {"gates": [{"expect": "important", "concept": "wnig"}]}
    assert refusal(run, rules, annotations=workbook({"one": frame}), **given).code == "unknown_concept"

    present = frame.stack().loc[lambda marks: marks].index.to_frame(name=["image", "concept"])
    found = run(annotations=present.to_csv(index=False).encode(), concepts=lines(CONCEPTS), **given)
    assert np.array_equal(means(found), means(reference))
    assert "absence_assumed" in warning_codes(found)


@pytest.mark.parametrize(
    "text",
    [
        "1. wing\n\n2. 2 wheels\n10. fur",
        "(1) wing\r\n(2) 2 wheels\r\n(3) fur",
        "1.\twing\n2.\t2 wheels\n3.\tfur",
        "- **wing**\n  * 2 wheels\n- [x] fur",
        "1.wing\n2) 2 wheels\n3 - fur",
        '{"classes": ["plane"], "concepts": ["wing", "2 wheels", "fur"]}',
        "•wing\n• 2 wheels\n• fur",
        '{"plane": ["wing", "2 wheels"], "bike": ["2 wheels"], "cat": ["fur"]}',
    ],
)
def test_numbers_bullets_and_classes_are_no_part_of_a_concept(text):
    found = read_concepts(io.BytesIO(text.encode()), Settings())
    assert (found.names, found.warnings) == (["wing", "2 wheels", "fur"], [])


def test_a_number_on_few_lines_is_part_of_the_name():
    names = ["1. FC Köln shirt", "1.5 m ruler", "wing"]
    assert read_concepts(io.BytesIO(lines(names)), Settings()).names == names


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
def test_a_rule_with_no_real_number_is_an_error(number):
    rules = f'[{{"expect": "faithful", "min_r2": {number}}}]'
    assert refusal(flags.read_rules, rules, None).code == "invalid_rules"
    assert refusal(Client("http://127.0.0.1:9").gate, "id", json.loads(rules)).code == "invalid_rules"


def test_a_label_studio_result_of_a_misspelt_type_keeps_its_label():
    content = FORMS["label studio"].replace(b'"type": "rectanglelabels"', b'"type": "RectangleLabels "', 1)
    assert read_annotations(io.BytesIO(content), NAMES, Settings()).for_images(IMAGES).tolist() == FRAME.values.tolist()


def label_studio(kind, **answers):
    """An export with, for each image, one annotation for each of its answers. None is an empty annotation."""

    def annotation(answer):
        return {"result": [] if answer is None else [{"type": kind, "from_name": "seen", "value": {kind: answer}}]}

    return json.dumps(
        [{"data": {"image": image}, "annotations": list(map(annotation, given))} for image, given in answers.items()]
    )


def test_a_taxonomys_choice_implies_its_ancestors_and_keeps_its_branch():
    export = label_studio(
        "taxonomy",
        a=[[["Animal", "Dog", "Pug"]]],
        b=[[["Animal", "Other"], ["Vehicle"]]],
        c=[[["Vehicle", "Other"]]],
    )
    found = read(export, ["Animal", "Dog", "Vehicle", "seen > Animal: Other"])
    assert found.values.tolist() == [[1, 1, 0, 0], [1, 0, 1, 1], [0, 0, 1, 0]]


def test_an_empty_annotation_is_no_answer_to_a_single_choice():
    export = label_studio("choices", a=[["wing"], None], b=[["fur"]], c=[None]).encode()

    def values(images):
        return read_annotations(io.BytesIO(export), ["wing"], Settings(), None, images).for_images(images).tolist()

    assert values(["a", "b"]) == [[1], [0]]
    assert "empty annotation for 'c'" in refusal(values, ["a", "b", "c"]).detail


@pytest.mark.parametrize(("kind", "other"), [("rectanglelabels", ["fur"]), ("choices", ["fur", "sky"])])
def test_an_empty_annotation_means_none_for_regions_and_checkboxes(kind, other):
    found = read(label_studio(kind, a=[["wing"], None], b=[other], c=[None]), ["wing"])
    assert found.for_images(["a", "b", "c"]).tolist() == [[0.5], [0], [0]]
