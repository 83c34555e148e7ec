"""The tables of codes list what the source can give, and nothing else."""

from tests.support.codes import codes_given_to
from uace.contract.error_codes import ERRORS
from uace.contract.warning_codes import WARNINGS


def test_the_table_of_errors_matches_the_source():
    listed = [code for group in ERRORS.values() for code in group]
    assert sorted(listed) == sorted(codes_given_to("UaceError", "EncoderChanged", "Failure"))


def test_the_table_of_warnings_matches_the_source():
    only_in_stored_jobs = {"groups_skipped"}
    assert sorted(WARNINGS) == sorted(codes_given_to("Notice") | only_in_stored_jobs)
