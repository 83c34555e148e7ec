"""Each method's concepts in the terminal: a class's headline, and on request its means."""

from collections.abc import Sequence

from rich.table import Table

from uace.cli.display import new_table, places, results, span
from uace.contract.report import ClassResult, Importance, Report

MOST_CLASSES_SHOWN = 30
_FEW = 3


def show_methods(report: Report, top: int | None, *, with_means: bool) -> None:
    is_multi_label = report.provenance.options["model"].get("task") == "multi_label"
    decided = "agreement by label" if is_multi_label else "top-1 agreement"
    has_labels = report.performance is not None
    for name, method in report.methods.items():
        if method.error:
            results.print(f"\n{name} failed: {method.error.detail}")
            continue
        fit = method.fidelity
        quality = f": held-out R² {places(fit.r2)}, {decided} {fit.agreement:.0%}" if fit else ""
        results.print(f"\n{name}{quality}", style="bold")
        shown = _commonest(method.classes)
        if hidden := len(method.classes) - len(shown):
            results.print(
                f"Showing the most predicted classes. The report has {hidden} more classes: see them with --class."
            )
        if len(shown) == 2 and shown[1].opposite:
            shown = shown[1:]
            results.print(f"What counts against {shown[0].name!r} counts for {shown[0].opposite!r}.")
        results.print(_headlines(shown, has_labels=has_labels), soft_wrap=False)
        for result in shown:
            if result.interactions:
                pairs = (f"{' × '.join(pair.concepts)} ({pair.strength:.2g})" for pair in result.interactions[:_FEW])
                results.print(f"Concepts that matter together for {result.name}: {', '.join(pairs)}")
        if any(result.drivers for result in shown):
            results.print(
                "A driver is a concept that clearly helps to predict the class's logit when all concepts are fitted "
                "together. The percentage is the probability that it is the true driver."
            )
        if with_means:
            _show_means(name, shown, top)
    if has_labels and report.methods:
        results.print(
            "`effect` is the concept's correlation with the class's logit. `reliance` is how far the concept moves "
            "that logit among images of the same true class."
        )


def _commonest(classes: list[ClassResult]) -> list[ClassResult]:
    """Return the classes to show: all of them if they are few, else those that the model predicts most often."""
    if len(classes) <= MOST_CLASSES_SHOWN:
        return classes
    return sorted(classes, key=lambda result: -(result.predicted or 0))[:MOST_CLASSES_SHOWN]


def _with_interval(value: float | None, interval: tuple[float, float] | None) -> str:
    return f"{places(value)} ({span(interval)})" if interval else "-"


def _named(entry: Importance, result: ClassResult) -> str:
    """Return the concept's name or, for a driver, the names and probabilities of all of its concepts."""
    if not (entry.driver and result.drivers):
        return entry.concept
    driver = result.drivers[entry.driver - 1]
    members = zip(driver.concepts, driver.probabilities, strict=True)
    return "driver: " + " or ".join(f"{name} ({probability:.0%})" for name, probability in members)


def _headlines(classes: Sequence[ClassResult], *, has_labels: bool) -> Table:
    has_effects = any(result.drivers is not None for result in classes)
    headings = ["class", "R²", "concept", "effect" if has_effects else "mean"]
    table = new_table(*headings, *(["reliance"] if has_labels else []), numbers_from=3)
    for result in classes:
        rows = []
        if not result.explained:
            rows.append(["(not explained)"])
        elif not result.headline or (result.drivers is not None and not result.headline[0].driver):
            rows.append(["(no clear driver)"])
        for entry in result.headline:
            size = _with_interval(entry.effect, entry.effect_interval) if has_effects else f"{entry.mean:.3g}"
            reliance = [_with_interval(entry.reliance, entry.reliance_interval)] if has_labels else []
            rows.append([_named(entry, result), size, *reliance])
        _add_class(table, result, rows)
    return table


def _add_class(table: Table, result: ClassResult, rows: Sequence[Sequence[str]]) -> None:
    table.add_row(result.name, places(result.r2), *rows[0])
    for row in rows[1:]:
        table.add_row("", "", *row)
    table.add_section()


def _show_means(method: str, classes: Sequence[ClassResult], top: int | None) -> None:
    table = new_table("class", "R²", "concept", "mean", "95% interval", "score", numbers_from=3)
    for result in classes:
        rows = []
        for entry in _strongest(result.importances, top) if result.explained else []:
            interval = "{:.3g} to {:.3g}".format(*entry.credible_interval) if entry.credible_interval else ""
            score = f"{entry.score:.3g}{'*' if entry.significant else ' '}"
            rows.append([entry.concept, f"{entry.mean:.3g}", interval, score])
        _add_class(table, result, rows or [["(not explained)"]])
    results.print(table, soft_wrap=False)
    if any(entry.significant for result in classes for entry in result.importances):
        correction = (
            "after controlling the false discovery rate"
            if "skit" in method
            else "with no correction for multiple comparisons"
        )
        results.print(f"* significant, {correction}")


def _strongest(importances: Sequence[Importance], top: int | None) -> list[Importance]:
    """Choose the `top` largest absolute scores, as the API does, in order of rank."""
    return sorted(sorted(importances, key=lambda entry: -abs(entry.score))[:top], key=lambda entry: entry.rank)
