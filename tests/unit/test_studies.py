"""Every study can be imported, and has its own place on the evidence page."""

import re
from pkgutil import resolve_name

import pytest

from benchmarks.__main__ import EVIDENCE, STUDIES, with_table


def test_the_evidence_page_has_one_pair_of_markers_for_each_study():
    markers = re.findall(r"^<!-- (\w+) -->$", EVIDENCE.read_text(), re.MULTILINE)
    assert sorted(markers[::2]) == sorted(STUDIES)
    assert markers[1::2] == ["end"] * len(STUDIES)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:shap")
@pytest.mark.parametrize("study", STUDIES)
def test_each_study_imports(study):
    assert callable(resolve_name(STUDIES[study]))


@pytest.mark.parametrize("old", ["", "| old |\n\n"])
def test_a_study_replaces_only_its_own_table(old):
    page = "Before\n<!-- drift -->\n{}<!-- end -->\n<!-- tags -->\n| kept |\n<!-- end -->\n"
    assert with_table(page.format(old), "drift", "| new |\n") == page.format("| new |\n\n")
