"""A real browser for the tests: Chromium, or the Firefox that `TEST_FIREFOX` names."""

import os
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from benchmarks.servers import QUIET_BROWSER, program

FIREFOX = os.environ.get("TEST_FIREFOX")


@contextmanager
def launched():
    with sync_playwright() as playwright:
        if FIREFOX:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET_BROWSER)


def assert_usable(page):
    """axe finds nothing serious, no markup of a user's took effect, and the page fits a phone."""
    rules = Axe().run(page).response["violations"]
    serious = [rule for rule in rules if rule["impact"] in ("serious", "critical")]
    assert [(rule["id"], rule["nodes"][0]["html"][:200]) for rule in serious] == []
    assert page.locator("[onerror]").count() == 0
    assert "`" not in page.locator("main").inner_text()
    size = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.set_viewport_size(size)
