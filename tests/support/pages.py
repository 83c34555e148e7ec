"""Rendering a job's pages without a service, and opening them in a browser."""

from contextlib import contextmanager

from tests.support.browser import FIREFOX, assert_usable
from uace.contract.rules import parse_rules
from uace.gates.gates import judge
from uace.report.report_page import render_report
from uace.report.reports import ReportReader, Selection

_SPLIT_WORDS = """() => [...document.querySelectorAll("table, #plot")].flatMap((table) => {
  const walker = document.createTreeWalker(table, NodeFilter.SHOW_TEXT), range = document.createRange(), split = [];
  while (walker.nextNode()) {
    for (const word of walker.currentNode.data.matchAll(/[\\w.%]{2,12}/g)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(({ top }) => top)).size > 1) split.push(word[0]);
    }
  }
  return split;
})"""


def with_rules(job, *rules):
    return job.with_gate(judge(job, parse_rules(rules)))


def page_of(job, top=15, **selection):
    return render_report(ReportReader(job, Selection.of(**selection)), top)


def split_words(page):
    """The words and numbers in tables that are broken over two lines."""
    return page.evaluate(_SPLIT_WORDS)


@contextmanager
def offline(browser, path, content, width=1100, anchor=""):
    """The page from a file. It may log nothing, fetch nothing and be no wider than the screen."""
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    page, trouble = browser.new_page(offline=not FIREFOX, viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or trouble.append(request))
    page.goto(path.as_uri() + anchor)
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert trouble == []
    assert_usable(page)
    page.close()
