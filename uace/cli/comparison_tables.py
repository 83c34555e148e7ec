"""A comparison in the terminal: what matters most comes first."""

import json
from collections.abc import Sequence

from uace.cli.display import new_table, places, results, show_doubts
from uace.cli.report_tables import show_findings
from uace.contract.decisions import AccuracyChange, Change, Comparison, RelianceChange

_FEW = 5


def show_comparison(comparison: Comparison) -> None:
    show_doubts(comparison.doubts, results)
    results.print(comparison.summary, style="bold")
    if comparison.not_compared:
        results.print(comparison.not_compared, style="yellow")
    if comparison.accuracy:
        for entry in (comparison.accuracy, *comparison.class_accuracies[:_FEW]):
            results.print(_accuracy(entry), style="" if entry.class_name else "bold")
    if comparison.findings is not None:
        heading = (
            "What the model learnt or unlearnt"
            if comparison.findings
            else "No change was found in what both audits searched."
        )
        results.print(f"\n{heading}", style="bold")
        show_findings(comparison.findings)
    changes: list[RelianceChange | Change] = [*comparison.reliance_changes, *comparison.changes]
    _show_changes("Reliance that changed", [change for change in comparison.reliance_changes if not change.small])
    _show_images(comparison)
    _show_changes("Effects (correlations) that changed", [change for change in comparison.changes if not change.small])
    _show_changes("Small changes", [change for change in changes if change.small][:_FEW])
    if changes:
        results.print(
            "These intervals are wider than 95% intervals, because each list is corrected for multiple comparisons."
        )
    results.print(f"The jobs share {comparison.paired_images:,} images.")
    if comparison.reliance_total:
        results.print(f"Statistically significant changes in reliance: {comparison.reliance_total:,}.")
    if comparison.intervals:
        results.print(
            f"Statistically significant changes in effects: {comparison.total:,} of {comparison.intervals:,}."
        )
    if comparison.drift is not None:
        results.print(f"The drift (how far the concept rankings moved) is {places(comparison.drift)}.")
    if not comparison.accuracy:
        results.print("Accuracy and reliance within class were not compared: that needs labels in both jobs.")
    for difference in comparison.differences:
        before, after = (json.dumps(value, ensure_ascii=False)[:80] for value in (difference.other, difference.this))
        results.print(f"Differs: {difference.what}: {before} -> {after}")


def _accuracy(entry: AccuracyChange) -> str:
    low, high = entry.change_interval
    return (
        f"{'Accuracy' if entry.class_name is None else '  ' + entry.class_name}: {entry.other_accuracy:.1%} -> "
        f"{entry.accuracy:.1%} (a change of {100 * low:+.1f} to {100 * high:+.1f} points)"
    )


def _show_changes(heading: str, changes: Sequence[RelianceChange | Change]) -> None:
    if not changes:
        return
    table = new_table("class", "concept", "measure", "before", "after", "change", "interval", numbers_from=3)
    for change in changes:
        if isinstance(change, RelianceChange):
            measure = "edit's effect" if change.basis == "edit" else "reliance"
            before = change.other_reliance
            after = change.reliance
        else:
            measure = "effect"
            before = change.other_effect
            after = change.effect
        numbers = (f"{number:+.2f}" for number in (before, after, change.change))
        interval = "{:+.2f} to {:+.2f}".format(*change.change_interval)
        table.add_row(change.class_name, change.concept, measure, *numbers, interval)
    results.print(f"\n{heading}", style="bold")
    results.print(table, soft_wrap=False)


def _show_images(comparison: Comparison) -> None:
    if not comparison.images:
        return
    table = new_table("image", "label", "before", "after", "distance", numbers_from=4)
    for entry in comparison.images[:_FEW]:
        table.add_row(entry.image, entry.label or "-", entry.other_predicted, entry.predicted, places(entry.distance))
    results.print("\nImages on which the models differ most", style="bold")
    results.print(table, soft_wrap=False)
