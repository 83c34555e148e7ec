"""The checks that keep the manual's examples running. The integration tests run the pages themselves."""

import pytest

from tests.support.page_runner import MAKE_LINES, blocks, check_json, run_page
from tests.support.samples import ROOT


@pytest.mark.parametrize("page", ["docs/audits.md", "docs/gates.md"])
def test_the_json_in_a_guide_is_valid(page):
    examples = [text for language, text in blocks(page) if language == "json"]
    assert examples
    for text in examples:
        check_json(text)


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_first_page_has_only_blocks_that_run_and_their_output(page):
    assert {language for language, _ in blocks(page)} <= {"sh", "python", "text"}


def test_ci_covers_the_make_lines_that_the_pages_skip():
    """`make test` installs first, and test_demo.py runs the one command of `make demo`."""
    assert MAKE_LINES == ("make install && source .venv/bin/activate", "make demo", "make test")
    makefile = (ROOT / "Makefile").read_text()
    assert "\nmake test\n" in (ROOT / ".ci/run").read_text()
    assert "\ntest: install\n" in makefile
    assert "\ndemo: install\n\t$(BIN)/uace demo\n\n" in makefile


@pytest.mark.parametrize("block", ["```bash\nls\n```", "```\nls\n```", "```text\nls\n```", "- a\n  ```sh\n  ls\n  ```"])
def test_a_block_that_nothing_runs_fails_its_page(block, tmp_path):
    (tmp_path / "page.md").write_text(f"{block}\n")
    with pytest.raises(AssertionError):
        run_page(tmp_path / "page.md", tmp_path)
