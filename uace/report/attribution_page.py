"""An attribution as a page."""

from typing import Any

from uace.contract.attributions import ClassAttribution
from uace.contract.jobs import Job
from uace.report.pages import data_urls, render
from uace.results.records import Attributions


def render_attribution(job: Job, found: Attributions) -> str:
    def strongest(result: ClassAttribution) -> list[dict[str, Any]]:
        tests = {(test.row, test.column): test for test in result.tests}
        errors = result.standard_errors
        cells: list[dict[str, Any]] = [
            {
                "row": r,
                "column": c,
                "place": (r, c),
                "value": value,
                "error": errors[r][c] if errors else None,
                "test": tests.get((r, c)),
            }
            for r, row in enumerate(result.values)
            for c, value in enumerate(row)
        ]
        return sorted(cells, key=lambda cell: -abs(cell["value"]))[: max(5, len(tests))]

    pictures = data_urls({str(at): jpeg for at, jpeg in enumerate(found.pictures)}).values()
    images = zip(found.report.images, pictures, strict=True)
    return render("attribution.html", ["heat_map"], job=job, report=found.report, images=images, strongest=strongest)
