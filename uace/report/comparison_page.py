"""The comparison of two jobs as an HTML page."""

from typing import Any

from uace.compare.comparison import compare
from uace.report.pages import data_urls, render
from uace.results.finished import FinishedJob

_CHANGES_A_PAGE = 20


def comparison_values(this: FinishedJob, other: FinishedJob) -> dict[str, Any]:
    """Compare two jobs, and return what the page's template shows."""
    found = compare(this, other, None, _CHANGES_A_PAGE)
    names = {entry.image for entry in found.images}
    return {"this": this, "other": other, "found": found, "picture": data_urls(this.thumbnails(names)).get}


def render_comparison(this: FinishedJob, other: FinishedJob) -> str:
    return render("comparison_file.html", **comparison_values(this, other))
