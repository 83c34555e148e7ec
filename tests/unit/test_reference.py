"""The generated reference is complete and up to date, and the manual's links lead somewhere."""

import re
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from tests.support.samples import ROOT
from tools.reference.pages import FOLDER, pages
from uace import Client

MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_is_up_to_date():
    written = {path.name: path.read_text() for path in FOLDER.iterdir()}
    fresh = pages()
    assert [name for name in fresh | written if fresh.get(name) != written.get(name)] == [], "Run `make docs`"


def test_an_entry_with_no_description_stops_the_generator(monkeypatch):
    monkeypatch.setattr(Client.cancel, "__doc__", None)
    with pytest.raises(ValueError, match="cancel has no description"):
        pages()


def parsed(page):
    return MarkdownIt("js-default").parse(page.read_text())


def anchors(page):
    tokens = parsed(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    inline = [child for token in parsed(page) for child in token.children or []]
    links = {unquote(token.attrs.get("href") or token.attrs.get("src") or "") for token in inline}
    known = {}
    for link in sorted(link for link in links if link and not re.match(r"https?://", link)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if target.exists() and anchor and target not in known:
            known[target] = anchors(target)
        if not target.exists() or (anchor and anchor not in known[target]):
            yield link


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_broken(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](#a-b) [2](page.md#c) ![3](gone.png)\n```sh\n# c\n[4](code.md)\n```")
    assert list(broken_links(page)) == ["gone.png", "page.md#c"]
