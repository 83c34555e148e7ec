"""An explanation's report in the terminal."""

from collections.abc import Sequence

from uace.cli.concept_tables import show_methods
from uace.cli.display import new_table, places, results, show_doubts, show_warnings, span
from uace.cli.repair_tables import show_repair
from uace.contract.discovery import Finding
from uace.contract.reliance import EditResult, Performance
from uace.contract.report import MetadataColumn, Report
from uace.errors import quote_some

_FEW = 3
_MOST_VALUES_SHOWN = 8


def show_report(report: Report, top: int | None, *, with_means: bool = False) -> None:
    """Print the report, with `top` classes of each edit and, if `with_means`, `top` concepts of each class."""
    show_doubts(report.doubts, results)
    for warning in report.warnings:
        if warning.code == "concepts_not_readable":
            results.print(warning.detail, style="bold yellow")
    images = report.provenance.images
    if images.independent is not None and images.independent < images.used:
        results.print(f"The {images.used:,} images count as {images.independent:,} independent ones.")
    if report.performance:
        _show_performance(report.performance)
    if report.discovery:
        results.print(f"\n{report.discovery.summary}")
        show_findings(report.findings)
        for gap in report.discovery.not_searched:
            results.print(f"\nNot searched: {gap}", style="yellow")
    if report.metadata:
        _show_metadata(report.metadata)
    for edit in report.edits:
        if not edit.standard:
            _show_edit(edit, top)
    show_methods(report, top, with_means=with_means)
    if report.repair:
        show_repair(report.repair)
    shown_first = {"concepts_not_readable", *(doubt.code for doubt in report.doubts)}
    show_warnings([warning for warning in report.warnings if warning.code not in shown_first])


def show_findings(findings: Sequence[Finding]) -> None:
    for number, found in enumerate(findings, 1):
        is_grave = found.context or found.kind == "leak"
        results.print(f"\n{number}. {found.summary}", style="bold" if is_grave else "")
        facts = []
        if found.kind in ("reliance", "edit"):
            facts.append(f"Effect {places(found.effect)} (95% confidence interval {span(found.effect_interval)}).")
        facts += [f"The same holds for {quote_some(found.other_classes)}."] if found.other_classes else []
        facts += [f"Related: {quote_some(found.also)}."] if found.also else []
        facts += [found.fix] if is_grave else ["This may be legitimate behaviour, not a shortcut."]
        results.print(f"   {' '.join(facts)}")


def _show_performance(found: Performance) -> None:
    low, high = found.accuracy_interval
    results.print(f"\nAccuracy {found.accuracy:.1%} ({low:.1%} to {high:.1%}) on {found.images:,} images", style="bold")
    if found.wrong:
        weakest = sorted(found.classes, key=lambda entry: entry.accuracy)[:_FEW]
        results.print("  Weakest classes: " + ", ".join(f"{e.name} {e.accuracy:.0%} of {e.images:,}" for e in weakest))
        confusions = (f"{entry.label} as {entry.predicted} ({entry.images:,})" for entry in found.confusions[:_FEW])
        results.print(f"  Most common mistakes: {', '.join(confusions)}")


def _show_metadata(columns: Sequence[MetadataColumn]) -> None:
    results.print("\nAccuracy and reliance by metadata, with 95% intervals", style="bold")
    table = new_table("concept", "images", "commonest class", "accuracy", "reliance", numbers_from=1)
    notes = []
    for column in columns:
        shown = column.values
        if len(shown) > _MOST_VALUES_SHOWN:
            shown = sorted(shown, key=lambda entry: entry.accuracy_interval[1])[:_MOST_VALUES_SHOWN]
            notes.append(
                f"{column.name!r} has {len(column.values)} values. The table shows those with the lowest accuracy, "
                "and the report has all of them."
            )
        for entry in shown:
            low, high = entry.accuracy_interval
            reliance = "-"
            if entry.reliance_interval:
                reliance = f"{places(entry.reliance)} ({span(entry.reliance_interval)}) for {entry.reliance_class}"
            table.add_row(
                entry.concept,
                f"{entry.images:,}",
                f"{entry.commonest_class} {entry.commonest_class_images / entry.images:.0%}",
                f"{entry.accuracy:.0%} ({low:.0%} to {high:.0%})",
                reliance,
            )
        table.add_section()
        if column.unknown:
            notes.append(f"Images left out because they have no {column.name!r}: {column.unknown:,}.")
    if any(entry.reliance is None for column in columns for entry in column.values):
        notes.append("Reliance is not shown for a value that varies too little within each class to measure it.")
    results.print(table, soft_wrap=False)
    for note in notes:
        results.print(note)


def _show_edit(edit: EditResult, top: int | None) -> None:
    facts = [f"{edit.images:,} images"]
    if edit.flip_rate is not None:
        facts.append(f"flip rate {edit.flip_rate:.0%}")
    if edit.accuracy_before is not None and edit.accuracy_after is not None:
        facts.append(f"accuracy {edit.accuracy_before:.0%} before and {edit.accuracy_after:.0%} after")
    results.print(f"\nEdit {edit.name}: {', '.join(facts)}", style="bold")
    table = new_table("class", "effect", "95% interval", "control effect", numbers_from=1)
    for entry in edit.classes[:top]:
        table.add_row(entry.name, places(entry.effect), span(entry.effect_interval), places(entry.control_effect))
    results.print(table, soft_wrap=False)
