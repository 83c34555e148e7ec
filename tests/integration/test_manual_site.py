"""The manual builds as a site that needs no other host."""

import sys

from tests.support.samples import ROOT
from tests.support.servers import call


def test_no_page_loads_anything_from_another_host(browser, tmp_path):
    built = call([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], ROOT)
    assert built.returncode == 0, built.stderr
    asked = set()

    def serve_from_the_folder(route):
        asked.add(url := route.request.url)
        path = tmp_path / url.removeprefix("http://127.0.0.1/")
        route.fulfill(path=path) if path.is_file() else route.abort()

    with browser.new_context() as context:
        context.route("**/*", serve_from_the_folder)
        page = context.new_page()
        for path in sorted(tmp_path.rglob("*.html")):
            page.goto(f"http://127.0.0.1/{path.relative_to(tmp_path)}", wait_until="networkidle")
    assert {"http://127.0.0.1/reference/routes.html", "http://127.0.0.1/figures/app.png"} <= asked
    assert [url for url in asked if not url.startswith("http://127.0.0.1/")] == []
