"""An explanation's report in the terminal."""

from collections.abc import Collection, Sequence

from rich.table import Table

from uace.cli.display import new_table, places, results, show_doubts, show_warnings, span
from uace.cli.repair_tables import show_repair
from uace.contract.discovery import Finding
from uace.contract.reliance import EditResult, Performance
from uace.contract.report import ClassResult, Importance, MetadataColumn, Report
from uace.errors import quote_some

MOST_CLASSES_SHOWN = 30
_FEW = 3
_MOST_VALUES_SHOWN = 8


def show_report(report: Report, top: int | None, more_classes: int = 0) -> None:
    """Print the report with `top` concepts of each class. `more_classes` counts those that were not fetched."""
    show_doubts(report.doubts, results)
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
    rules = report.gate.rules if report.gate else []
    doubted = {
        (c.class_index, c.concept.casefold()) for r in rules for c in r.checks if c.concept and c.verdict != "pass"
    }
    is_multi_label = report.provenance.options["model"].get("task") == "multi_label"
    decided = "agreement by label" if is_multi_label else "top-1 agreement"
    for name, method in report.methods.items():
        if method.error:
            results.print(f"\n{name} failed: {method.error.detail}")
            continue
        fit = method.fidelity
        quality = f": held-out R² {places(fit.r2)}, {decided} {fit.agreement:.0%}" if fit else ""
        results.print(f"\n{name}{quality}", style="bold")
        shown = commonest(method.classes, more_classes)
        results.print(_table(shown, top, doubted, with_reliance=report.performance is not None), soft_wrap=False)
        for result in (result for result in shown if result.interactions):
            pairs = (f"{' × '.join(pair.concepts)} ({pair.strength:.2g})" for pair in result.interactions[:_FEW])
            results.print(f"Together, for {result.name}: {', '.join(pairs)}")
        if hidden := len(method.classes) - len(shown) + more_classes:
            results.print(f"The report has {hidden} more classes, predicted no more often. Choose some with --class.")
        if any(entry.significant for result in method.classes for entry in result.importances):
            correction = "at the false discovery rate" if "skit" in name else "with no correction for multiplicity"
            results.print(f"* significant, {correction}")
    if report.performance and report.methods:
        results.print("`mean` is what comes with a class. `reliance` compares images of the same true class.")
    if report.repair:
        show_repair(report.repair)
    doubt_codes = {doubt.code for doubt in report.doubts}
    show_warnings([warning for warning in report.warnings if warning.code not in doubt_codes])


def show_findings(findings: Sequence[Finding]) -> None:
    for number, found in enumerate(findings, 1):
        is_grave = found.context or found.kind == "leak"
        results.print(f"\n{number}. {found.summary}", style="bold" if is_grave else "")
        facts = []
        if found.kind in ("reliance", "edit"):
            facts.append(f"Effect {places(found.effect)} ({span(found.effect_interval)}).")
        facts += [f"The same holds for {quote_some(found.other_classes)}."] if found.other_classes else []
        facts += [f"Related: {quote_some(found.also)}."] if found.also else []
        facts += [found.fix] if is_grave else ["That may be as it should be."]
        results.print(f"   {' '.join(facts)}")


def _show_performance(found: Performance) -> None:
    low, high = found.accuracy_interval
    results.print(f"\nAccuracy {found.accuracy:.1%} ({low:.1%} to {high:.1%}) on {found.images:,} images", style="bold")
    if found.wrong:
        weakest = sorted(found.classes, key=lambda entry: entry.accuracy)[:_FEW]
        results.print("  Weakest: " + ", ".join(f"{e.name} {e.accuracy:.0%} of {e.images:,}" for e in weakest))
        confusions = (f"{entry.label} as {entry.predicted} ({entry.images:,})" for entry in found.confusions[:_FEW])
        results.print(f"  Mistaken most: {', '.join(confusions)}")


def _show_metadata(columns: Sequence[MetadataColumn]) -> None:
    results.print("\nAccuracy and reliance by metadata, with 95% intervals", style="bold")
    table = new_table("concept", "images", "commonest class", "accuracy", "reliance", numbers_from=1)
    notes = []
    for column in columns:
        shown = column.values
        if len(shown) > _MOST_VALUES_SHOWN:
            shown = sorted(shown, key=lambda entry: entry.accuracy_interval[1])[:_MOST_VALUES_SHOWN]
            notes.append(f"{column.name!r} has {len(column.values)} values. These are the weakest; the report has all.")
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
            notes.append(f"Images with no {column.name!r} are left out of its rows: {column.unknown:,}.")
    if any(entry.reliance is None for column in columns for entry in column.values):
        notes.append("A value has no reliance if it varies too little within a class to measure one.")
    results.print(table, soft_wrap=False)
    for note in notes:
        results.print(note)


def _show_edit(edit: EditResult, top: int | None) -> None:
    facts = [f"{edit.images:,} images"]
    if edit.flip_rate is not None:
        facts.append(f"{edit.flip_rate:.0%} of predictions flip")
    if edit.accuracy_before is not None and edit.accuracy_after is not None:
        facts.append(f"accuracy {edit.accuracy_before:.0%} before and {edit.accuracy_after:.0%} after")
    results.print(f"\nEdit {edit.name}: {', '.join(facts)}", style="bold")
    table = new_table("class", "effect", "95% interval", "control", numbers_from=1)
    for entry in edit.classes[:top]:
        table.add_row(entry.name, places(entry.effect), span(entry.effect_interval), places(entry.control_effect))
    results.print(table, soft_wrap=False)


def commonest(classes: list[ClassResult], more_classes: int = 0) -> list[ClassResult]:
    """Return the classes to show: all of them if they are few, else those that the model predicts most often."""
    if len(classes) + more_classes <= MOST_CLASSES_SHOWN:
        return classes
    return sorted(classes, key=lambda result: -(result.predicted or 0))[:MOST_CLASSES_SHOWN]


def leading(importances: Sequence[Importance], top: int | None, doubted: Collection[str]) -> list[Importance]:
    """Choose `top` concepts to print: those for the class, and the strongest against it. Add any in `doubted`.

    Evidence against a class is mostly evidence for the others, so it gets one line unless lines are left over.
    """
    by_strength = sorted(importances, key=lambda entry: -abs(entry.score))
    favouring, against = [e for e in by_strength if e.score > 0], [e for e in by_strength if e.score <= 0]
    if top and top >= _FEW and against and against[0] in by_strength[:top]:
        favouring.insert(0, against.pop(0))
    chosen = [*favouring, *against][:top]
    chosen += [entry for entry in importances if entry.concept.casefold() in doubted and entry not in chosen]
    return sorted(chosen, key=lambda entry: entry.rank)


def _table(
    classes: list[ClassResult], top: int | None, doubted: Collection[tuple[int | None, str]], *, with_reliance: bool
) -> Table:
    headings = ["class", "R²", "concept", "mean", "95% interval", "score", *(["reliance"] * with_reliance)]
    table = new_table(*headings, numbers_from=3)
    for result in classes:
        lead, named = [result.name, places(result.r2)], [name for index, name in doubted if index == result.index]
        if not result.explained:
            table.add_row(*lead, "(not explained)")
        for entry in leading(result.importances, top, named) if result.explained else []:
            interval = "{:.3g} to {:.3g}".format(*entry.credible_interval) if entry.credible_interval else ""
            score = f"{entry.score:.3g}{'*' if entry.significant else ' '}"
            reliance = [places(entry.reliance if entry.reliance_interval else None)] * with_reliance
            table.add_row(*lead, entry.concept, f"{entry.mean:.3g}", interval, score, *reliance)
            lead = ["", ""]
        table.add_section()
    return table
