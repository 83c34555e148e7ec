"""The comparison of two jobs as an HTML page."""

from typing import Any, TypeVar

from uace.compare.comparison import compare
from uace.contract.decisions import Change, RelianceChange
from uace.report.pages import data_urls, render
from uace.results.finished import FinishedJob

_CHANGES_A_PAGE = 20
_SMALL_CHANGES = 5
_IMAGES = 14
_Change = TypeVar("_Change", Change, RelianceChange)


def comparison_values(this: FinishedJob, other: FinishedJob) -> dict[str, Any]:
    """Compare two jobs, and return what the page's template shows."""
    found = compare(this, other, None, _CHANGES_A_PAGE)
    shorter = {
        "reliance_changes": _with_few_small_ones(found.reliance_changes),
        "changes": _with_few_small_ones(found.changes),
        "images": found.images[:_IMAGES],
    }
    found = found.model_copy(update=shorter)
    names = {entry.image for entry in found.images}
    return {"this": this, "other": other, "found": found, "picture": data_urls(this.thumbnails(names)).get}


def _with_few_small_ones(changes: list[_Change]) -> list[_Change]:
    """Cut a list, which has the largest change first, after the first few changes that are too small to matter."""
    return changes[: sum(not change.small for change in changes) + _SMALL_CHANGES]


def render_comparison(this: FinishedJob, other: FinishedJob) -> str:
    return render("comparison_file.html", **comparison_values(this, other))
