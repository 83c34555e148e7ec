"""Columns such as `site` become concepts. The model's outputs are written down, so what it relies on is known."""

import io

import numpy as np
import pandas
import pytest
from PIL import Image
from scipy import stats

import uace
from tests.support.metadata import BIASED, CLASSES, FAIR, FRAME, IMAGES, LABELS, SITE, audit_parts, csv, logits_of
from tests.support.samples import encoded, lines, refusal, run, work_of, zipped
from uace.cli.display import results as console
from uace.cli.report_tables import show_report
from uace.contract.options import Options
from uace.inputs.annotations import read_annotations
from uace.inputs.metadata import read_metadata
from uace.results.finished import JobInMemory
from uace.settings import Settings
from uace.stats.within_class import within_class_slopes

AUDIT = {"discover": True, "encoder": "demo"}
ROWS = np.arange(len(FRAME))
NOT_A = {"expect": "not_relied_on", "concept": "site=A"}
# Every third image has no site. Many of those are from A, so counting them as "not A" would shrink every effect.
IS_KNOWN = ROWS % 3 > 0
PARTLY = FRAME.assign(site=FRAME["site"].where(IS_KNOWN))


def audit(logits, frame=FRAME, options=None, **parts):
    found = run(AUDIT | (options or {}), **audit_parts(logits, frame) | parts)
    return uace.Explanation(JobInMemory("job", found))


def values(report):
    return {entry.concept: entry for column in report.metadata for entry in column.values}


def of_metadata(findings):
    return [entry for entry in findings if entry.facet == "metadata"]


def slope(marks, target, known=slice(None)):
    """The least-squares slope with an intercept for each class, in standard deviations."""
    design = np.column_stack([stats.zscore(marks[known] * 1.0), np.eye(2)[LABELS[known]]])
    return np.linalg.lstsq(design, stats.zscore(target)[known])[0][0]


def metadata_of(text, **options):
    return read_metadata({"labels": io.BytesIO(text)}, None, [], Options.parse(options), Settings())


def annotations_of(frame, concepts=(), **options):
    return read_annotations(io.BytesIO(csv(frame)), concepts, Settings(), Options.parse(options))


@pytest.fixture(scope="module")
def biased():
    return audit(BIASED)


@pytest.fixture(scope="module")
def fair():
    return audit(FAIR)


def test_the_table_has_each_values_accuracy_and_the_slope_of_a_plain_regression(biased):
    table = values(biased.report)
    assert list(table) == ["site=A", "site=B", "site=C", "sex=F", "sex=M"]
    right = BIASED.argmax(axis=1) == LABELS
    for name, entry in table.items():
        column, value = name.split("=")
        has = (FRAME[column] == value).to_numpy()
        assert (entry.images, entry.accuracy) == (has.sum(), pytest.approx(right[has].mean()))
        assert entry.accuracy_interval == pytest.approx(stats.binomtest(right[has].sum(), has.sum()).proportion_ci())
        assert entry.reliance == pytest.approx(slope(has, BIASED[:, CLASSES.index(entry.reliance_class)]), abs=1e-5)
        assert entry.commonest_class_images == FRAME["label"][has].value_counts().max()
    assert table["site=A"].reliance_class == "covid"
    assert table["site=A"].reliance_interval[0] > 0.2
    assert table["sex=M"].reliance_interval[0] < 0 < table["sex=M"].reliance_interval[1]


def test_a_columns_values_merge_into_one_finding_of_each_kind(biased, fair):
    found = of_metadata(biased.report.findings)
    assert sorted(entry.kind for entry in found) == ["reliance", "weak_group"]
    relied = next(entry for entry in found if entry.kind == "reliance")
    assert (relied.concept, relied.class_name, relied.context) == ("site=A", "covid", True)
    assert set(relied.also) == {"site=B", "site=C"}
    assert of_metadata(fair.report.findings) == []


def test_values_merge_even_where_they_barely_correlate():
    site = np.array(list("ABCDEF"))[ROWS // 2 % 6]
    found = of_metadata(
        audit(logits_of(3.0 * (site == "A") - 3.0 * (site == "B")), FRAME.assign(site=site)).report.findings
    )
    (relied,) = [entry for entry in found if entry.kind == "reliance"]
    assert {relied.concept, *relied.also} >= {"site=A", "site=B"}


def test_a_weak_group_is_named_by_the_value_that_it_has():
    is_weak = (FRAME["sex"] == "M").to_numpy() & (ROWS // 2 % 2 == 0)
    (found,) = of_metadata(audit(np.where(is_weak[:, None], -FAIR, FAIR), FRAME.drop(columns="site")).report.findings)
    assert (found.kind, found.concept) == ("weak_group", "sex=M")
    assert "with 'sex=M'" in found.summary


def test_blank_cells_are_left_out_of_every_number():
    job = audit(BIASED, PARTLY)
    report = job.report
    expected = slope(SITE == "A", BIASED[:, 1], IS_KNOWN)
    assert abs(expected - slope((SITE == "A") & IS_KNOWN, BIASED[:, 1])) > 0.1
    assert report.metadata[0].unknown == (~IS_KNOWN).sum()
    assert values(report)["site=A"].reliance == pytest.approx(expected, abs=1e-5)
    found = {entry.kind: entry for entry in of_metadata(report.findings)}
    assert found["reliance"].effect == pytest.approx(expected, abs=1e-5)
    assert set(found["reliance"].other_images) <= set(FRAME["image"][IS_KNOWN])
    weak = found["weak_group"]
    own = IS_KNOWN & (weak.class_index == LABELS)
    has = (weak.concept[-1] == SITE)[own]
    right = (BIASED.argmax(axis=1) == LABELS)[own]
    assert weak.effect == pytest.approx(right[has].mean() - right[~has].mean())
    assert f"{right[~has].sum()} of {(~has).sum()}" in weak.summary

    relied, accurate = job.gate([NOT_A, {"expect": "accurate", "concept": "site=A", "min_accuracy": 0.8}]).rules
    assert abs(relied.checks[0].effect) == pytest.approx(expected, abs=1e-5)
    assert relied.presence.absent == (IS_KNOWN & (SITE != "A")).sum()
    for check in accurate.checks:
        group = IS_KNOWN & (check.class_index == LABELS) & (check.has_concept == (SITE == "A"))
        assert check.accuracy == pytest.approx((BIASED.argmax(axis=1) == LABELS)[group].mean())


def test_intervals_with_unknown_images_cover_the_true_slope():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    covered = []
    for _ in range(400):
        has = (rng.random(300) < 0.3) * 1.0
        target = 2 * has + labels + rng.normal(size=300)
        found = within_class_slopes(np.where(rng.random(300) < 0.6, np.nan, has)[:, None], target[:, None], labels)
        covered.append(abs(found.value.item() - 2 * np.sqrt(0.21 / (4 * 0.21 + 0.25 + 1))) < found.margin(0.05).item())
    assert 0.92 < np.mean(covered) < 0.98


def test_a_column_that_is_blank_for_a_whole_class_cannot_clear_a_model():
    job = audit(FAIR, FRAME.assign(sex=FRAME["sex"].where(LABELS == 1)))
    (rule,) = job.gate([{"expect": "not_relied_on", "concept": "sex=M"}]).rules
    assert rule.verdict == "inconclusive"
    assert "0 images of 'normal' have a value in the column 'sex'" in rule.reason


def test_images_of_one_patient_widen_the_intervals(biased):
    patients = FRAME.groupby(["site", "label"]).cumcount() // 4
    frame = FRAME.assign(visit=FRAME["site"] + FRAME["label"] + patients.astype(str))
    report = audit(BIASED, frame, {"cluster_by": "visit"}).report
    assert np.ptp(values(report)["site=B"].accuracy_interval) > np.ptp(
        values(biased.report)["site=B"].accuracy_interval
    )
    assert "'visit' (used for `cluster_by`)" in " ".join(report.discovery.not_searched)


def test_a_column_that_coincides_with_the_class_is_a_leak_and_the_label_itself_is_not(biased):
    frame = FRAME.assign(site=np.where(LABELS, "A", "B"), class_id=LABELS, state=FRAME["label"], is_covid=LABELS > 0)
    job = audit(FAIR, frame)
    (leak,) = of_metadata(job.report.findings)
    assert (leak.kind, leak.concept, leak.effect, leak.also) == ("leak", "site", 1, [])
    assert "120 of 120 images of 'normal' have 'site=B', against 0 of 120 others" in leak.summary
    assert values(job.report)["site=A"].reliance is None
    assert "'class_id', 'state', 'is_covid' (a copy of the label)" in job.report.discovery.not_searched[0]
    assert job.gate([NOT_A]).verdict == "inconclusive"
    assert "leak" not in [entry.kind for entry in biased.report.findings]


def test_a_leak_in_the_files_does_not_hide_one_in_the_metadata():
    wide = {name: encoded(Image.open(io.BytesIO(IMAGES[name])).resize((24, 16))) for name in FRAME["image"][LABELS > 0]}
    report = audit(FAIR, FRAME.assign(site=np.where(LABELS, "A", "B")), dataset=zipped(IMAGES | wide)).report
    leaks = {entry.facet: entry for entry in report.findings if entry.kind == "leak"}
    assert leaks["metadata"].concept == "site"
    assert "file shape" in [leaks["probe set"].concept, *leaks["probe set"].also]


def test_rules_pass_and_fail_with_no_named_images(biased, fair):
    rules = [NOT_A, {"expect": "accurate", "concept": "Site=a", "min_accuracy": 0.75}]
    assert [rule.verdict for rule in fair.gate(rules).rules] == ["pass", "pass"]
    assert [rule.verdict for rule in biased.gate(rules).rules] == ["fail", "fail"]
    assert audit(FAIR, PARTLY, {"gates": rules}).report.gate.verdict == "pass"


@pytest.mark.parametrize("options", [{"gates": [NOT_A | {"concept": "site=D"}]}, {"repair": {"concept": "site=D"}}])
def test_a_value_that_no_row_has_is_refused_at_admission_or_else_before_any_work(options):
    assert "'site=A'" in refusal(work_of, AUDIT | options, **audit_parts(FAIR)).detail
    parts = audit_parts(FAIR) | {"labels": FRAME.to_json(orient="records").encode()}
    work_of(AUDIT | options, **parts)
    assert refusal(run, AUDIT | options, **parts).code == "unknown_concept"


@pytest.mark.parametrize("frame", [FRAME, PARTLY], ids=["whole", "with blanks"])
def test_a_repair_can_name_a_value(frame):
    repair = audit(BIASED, frame, {"repair": {"concept": "site=A"}}).report.repair
    groups = pandas.Series(BIASED.argmax(axis=1) == LABELS)[frame["site"].notna()]
    worst = groups.groupby([frame["label"], frame["site"] == "A"]).mean().min()
    assert repair.before.worst_group_accuracy == pytest.approx(worst)
    assert repair.helps


def test_a_comparison_matches_values_however_they_are_spelt(biased):
    other = audit(FAIR, PARTLY.assign(site=PARTLY["site"].str.lower()).rename(columns={"site": "Site"}))
    (change,) = of_metadata(biased.compare(other).findings)
    assert (change.concept, change.class_name) == ("site=A", "covid")
    expected = slope(SITE == "A", BIASED[:, 1]) - slope(SITE == "A", FAIR[:, 1], IS_KNOWN)
    assert change.effect == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("frame", [FRAME, PARTLY[["image", "label", "site"]]], ids=["whole", "with blanks"])
@pytest.mark.parametrize("source", ["annotations", "dataset"])
def test_annotations_and_a_datasets_own_table_give_the_same_numbers_as_labels(source, frame):
    table = csv(frame.drop(columns="label"))
    part = table if source == "annotations" else zipped(IMAGES | {"metadata.csv": table})
    job = audit(BIASED, frame[["image", "label"]], **{source: part})
    reference = audit(BIASED, frame)
    assert job.report.metadata == reference.report.metadata
    assert of_metadata(job.report.findings) == of_metadata(reference.report.findings)
    assert job.gate([NOT_A]).verdict == "fail"
    assert "files_ignored" not in [warning.code for warning in job.report.warnings]


def test_a_faulty_table_of_the_dataset_does_not_fail_a_job_that_has_labels():
    report = audit(BIASED, dataset=zipped(IMAGES | {"metadata.csv": b"name,ward\n"})).report
    assert "no column headed `image`" in report.discovery.not_searched[0]
    assert "site=A" in values(report)


def test_a_multi_label_models_class_columns_are_not_metadata():
    frame = FRAME.drop(columns="label").assign(normal=1 - LABELS, covid=LABELS)
    report = audit(BIASED, frame, {"model": {"task": "multi_label"}}).report
    assert [column.name for column in report.metadata] == ["site", "sex"]


def test_users_text_stays_text_in_the_terminal_and_on_the_page(tmp_path):
    job = audit(BIASED, PARTLY.replace({"site": {"A": "<i>[red]A"}}))
    job.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<td><bdi>site=&lt;i&gt;[red]A</bdi></td>" in page
    assert "<i>[red]" not in page
    with console.capture() as printed:
        show_report(job.report, 5)
    assert "site=<i>[red]A" in printed.get().partition("by metadata")[2]


def test_values_are_one_however_they_are_typed():
    frame = pandas.DataFrame(
        {
            "image": list("abcdefgh"),
            "sex": ["M", "m.", " M", "F", "\uff46", "F", "N/A", ""],
            "tesla": ["3", "3.0", "3.0e+00", "1.5", "1,5", "\uff11.\uff15", "nan", "#DIV/0!"],
        }
    )
    found = metadata_of(csv(frame))
    assert found.concepts == ["sex=F", "sex=M", "tesla=1.5", "tesla=3"]
    for column in found.columns:
        np.testing.assert_array_equal(column.for_images(list("abcdefghz"))[:, 1], [1, 1, 1, 0, 0, 0, *[np.nan] * 3])


def test_identifiers_free_text_and_measurements_are_left_out():
    odd = {
        "PatientID": ROWS % 8,
        "mask_path": np.where(LABELS, "a.png", "b.png"),
        "token": [f"t{row}" for row in ROWS],
        "age": 20 + ROWS % 15,
        "note": ["x\ay", "fine"] * 120,
        "sparse": ["one", "two", "three"] + [""] * 237,
        "split": "test",
        "predicted_class": FRAME["label"],
    }
    found = metadata_of(csv(FRAME.assign(**odd, scanner_id=ROWS % 2, patient_sex=FRAME["sex"])))
    assert [column.name for column in found.columns] == ["site", "sex", "scanner_id", "patient_sex"]
    assert list(found.left_out) == list(odd)
    twice = metadata_of(b"image,site,ward,ward\na,A,1,1\na,B,1,1\nb,A\n")
    assert twice.left_out == {"site": "several values for one image", "ward": "several columns have that heading"}


def test_a_row_that_two_images_could_claim_belongs_to_neither():
    (column,) = metadata_of(b"image,site\n1.png,A\n2.png,A\n3.png,B\n4.png,B\n").columns
    np.testing.assert_array_equal(column.for_images(["x/1.png", "y/1.png", "x/2.png"])[:, 0], [np.nan, np.nan, 1])


def test_a_column_of_words_in_annotations_is_a_concept_for_each_value():
    frame = FRAME.assign(drain=ROWS % 5 == 0, diagnosis=FRAME["label"], ward=PARTLY["site"])
    dummies = pandas.get_dummies(frame, columns=["site", "sex"], prefix_sep="=")
    for listed, options, expected in (
        ([], {}, ["drain", "site=A", "site=B", "site=C", "sex=F", "sex=M"]),
        (["sex", "drain", "site=B"], {"concept_source": "annotations"}, ["sex=F", "sex=M", "drain", "site=B"]),
        (["a rib", "site=C"], {"concept_source": "clip"}, ["site=C"]),
    ):
        found = annotations_of(frame, listed, **options)
        assert found.concepts == expected
        assert found.for_images(frame["image"].tolist()).tolist() == dummies[expected].to_numpy(float).tolist()
    assert "'ward' (blank cells" in annotations_of(frame).warnings[0].detail
    assert "no 'ward' for '0.png'" in refusal(annotations_of, frame, ["ward=A"]).detail


def test_a_listed_column_of_words_is_explained_and_gated_by_its_values():
    parts = {"activations": audit_parts(BIASED)["activations"], "labels": csv(FRAME), "annotations": csv(FRAME)}
    found = run({"gates": [NOT_A]}, concepts=lines(["site"]), **parts)
    assert [concept.name for concept in found.concepts] == ["site=A", "site=B", "site=C"]
    assert found.gate.verdict == "fail"
