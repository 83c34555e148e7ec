"""A repair's result in the terminal."""

from rich.table import Table

from uace.cli.display import new_table, places, results
from uace.contract.reliance import Repair

_MOST_CLASSES = 10


def show_repair(repair: Repair) -> None:
    results.print(f"\n{repair.summary}", style="bold")
    if len(repair.concepts) > 1:
        results.print(_concepts(repair), soft_wrap=False)
    if repair.classes:
        results.print(_classes(repair), soft_wrap=False)
    if (hidden := len(repair.classes) - _MOST_CLASSES) > 0:
        results.print(f"Showing the classes whose recall falls most. The report has {hidden:,} more classes.")
    if repair.edits:
        results.print(_edits(repair), soft_wrap=False)
    if repair.classes:
        results.print("Each cell shows the value before and after the repair, on held-out images.")


def _shares(before: float, after: float) -> str:
    return f"{before:.0%} to {after:.0%}"


def _concepts(repair: Repair) -> Table:
    table = new_table("repaired for", "worst group's accuracy", "reliance", numbers_from=1)
    for concept in repair.concepts:
        table.add_row(
            concept.name,
            _shares(concept.before.worst_group_accuracy, concept.after.worst_group_accuracy),
            f"{places(concept.before.reliance)} to {places(concept.after.reliance)}",
        )
    return table


def _classes(repair: Repair) -> Table:
    table = new_table("class", "images", "recall", "", numbers_from=1)
    for change in repair.classes[:_MOST_CLASSES]:
        note = "blocks the repair" if change.blocks else ""
        table.add_row(change.name, f"{change.images:,}", _shares(change.before, change.after), note)
    return table


def _edits(repair: Repair) -> Table:
    table = new_table("edit", "effect", "flip rate", "edited accuracy", "", numbers_from=1)
    for change in repair.edits:
        note = "repaired" if change.repaired else ""
        if change.more_sensitive:
            note = "blocks the repair" if change.blocks else "more sensitive"
        table.add_row(
            change.name,
            f"{places(change.before.effect)} to {places(change.after.effect)}",
            _shares(change.before.flip_rate, change.after.flip_rate),
            _shares(change.before.accuracy, change.after.accuracy),
            note,
        )
    return table
